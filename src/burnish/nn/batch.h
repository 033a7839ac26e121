#pragma once

#include <span>
#include <vector>

#include "nn/kv_cache.h"

namespace burnish {

/// The part of one sequence that a batch holds. It borrows its ids and its cache.
struct Segment {
  std::span<const int32_t> ids;
  int64_t position = 0;      // Of the first id. The earlier ones are in the cache.
  KvCache* cache = nullptr;  // Null if nothing precedes the segment or will follow it.
};

/// Sequences on their way through a model, laid end to end with no padding.
struct Batch {
  std::vector<Segment> segments;
  Tensor rotation;  // The tables of rotary positions, if the model has any.
  Tensor hidden;    // [tokens, width], the residual stream.
};

/// The positions of a batch that predict something, and the token that follows each.
struct Predictions {
  explicit Predictions(const Batch& batch) {
    int32_t row = 0;
    for (const Segment& segment : batch.segments) {
      for (const int32_t next : segment.ids.subspan(1)) {
        rows.push_back(row++);
        targets.push_back(next);
      }
      ++row;
    }
  }

  std::vector<int32_t> rows;
  std::vector<int32_t> targets;
};

}  // namespace burnish
