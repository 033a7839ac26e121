#pragma once

#include <vector>

#include "backend/backend.h"
#include "base/interval.h"

namespace burnish {

/// The keys and values of one sequence in every block, so that a new token costs one position.
class KvCache {
 public:
  struct Entry {
    Tensor keys;
    Tensor values;

    [[nodiscard]] Entry rows(Interval own) const {
      return {keys.slice_rows(own.begin, own.end), values.slice_rows(own.begin, own.end)};
    }
  };
  /// What a DeltaNet keeps instead.
  struct State {
    Tensor recent;
    Tensor memory;
  };

  /// Room grows with the sequence, up to `max_length` positions.
  KvCache(int64_t blocks, int64_t max_length)
      : blocks_(blocks), states_(blocks), max_length_(max_length) {}

  /// Stores a block's rows for the positions from `first`, and returns all up to their end.
  Entry extend(Backend& backend, int64_t block, int64_t first, const Entry& rows);
  State& state(int64_t block) { return states_[block]; }
  /// Those of a block that attends to images, which do not grow.
  Entry& of_images(int64_t block) { return blocks_[block]; }

 private:
  Tensor extend(Backend& backend, Tensor& stored, int64_t first, const Tensor& rows) const;

  std::vector<Entry> blocks_;
  std::vector<State> states_;
  int64_t max_length_;
};

}  // namespace burnish
