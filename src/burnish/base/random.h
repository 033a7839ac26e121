#pragma once

#include <cstdint>
#include <random>
#include <utility>
#include <vector>

namespace burnish {

/// A seeded random number generator that gives the same numbers with every standard library. The
/// C++ standard fixes the engine and its seeding, but not the distributions or std::shuffle.
class Random {
 public:
  /// Different `stream`s of one seed are independent.
  explicit Random(uint64_t seed, uint64_t stream = 0) {
    std::seed_seq words{seed, seed >> 32, stream, stream >> 32};
    engine_.seed(words);
  }

  /// Uniform in [0, 1).
  double uniform() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }

  /// Uniform in [0, bound), up to a bias of bound / 2^64.
  int64_t below(int64_t bound) { return static_cast<int64_t>(engine_() % bound); }

  template <typename T>
  void shuffle(std::vector<T>& items) {
    for (int64_t left = std::ssize(items); left > 1; --left) {
      std::swap(items[left - 1], items[below(left)]);
    }
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace burnish
