#pragma once

#include <cstdint>
#include <string_view>

namespace burnish {

/// The host memory that one rank of a job may use. In each method, `working` is the estimated
/// working set of a part of the job, in bytes, as model/memory.h computes it.
class MemoryBudget {
 public:
  /// The limits of the whole process, in bytes.
  struct Limits {
    int64_t memory;
    bool stated;        // Whether the user set `memory`. Otherwise it is the free memory.
    int64_t addresses;  // The address space, from `available_addresses`.
    int sharers = 1;    // The number of ranks that share both limits.
  };
  explicit MemoryBudget(Limits limits);

  /// Reserves `bytes` until the job ends.
  void set_aside(int64_t bytes) { held_ += bytes; }

  /// Declares that the job will factor Hessians, which maps far more memory than it touches.
  void expect_factoring() { factors_ = true; }

  /// Returns the job's expected peak memory.
  [[nodiscard]] int64_t peak(int64_t working) const;
  /// Returns the memory left at the peak, less a margin for errors in the estimate. The result may
  /// be negative.
  [[nodiscard]] int64_t spare(int64_t working) const;
  /// Throws MachineError if `spare(working)` is negative. The message states how much is needed,
  /// followed by the sentence `advice`.
  void require(int64_t working, std::string_view advice = "") const;

 private:
  [[nodiscard]] int64_t mappable() const;

  Limits limits_;
  int64_t held_;
  int threads_;
  bool factors_ = false;
};

}  // namespace burnish
