#pragma once

// Part of a weight, in any format, read without the rest. Nothing here knows of ranks.

#include "base/interval.h"
#include "quant/weights/stored_weights.h"

namespace burnish {

/// Some of a layer's outputs, one run after another, or else some of its inputs.
struct Cut {
  Intervals rows;
  std::optional<Interval> columns;
};

struct Shard {
  Weight weight;
  /// Those that it holds. Words and groups are not cut, so they may be more than were asked for.
  Interval columns;
};

/// `transposed`: a dense weight is stored [in, out].
Shard read_shard(Backend& backend, const StoredWeights& source, const StoredWeight& weight,
                 bool transposed, const Cut& cut);

/// Some rows, still packed if they were.
Weight select_rows(Backend& backend, const Weight& weight, std::span<const int32_t> rows);

}  // namespace burnish
