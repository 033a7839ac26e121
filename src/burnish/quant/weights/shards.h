#pragma once

// Reads a tensor-parallel shard of a weight in any format, where possible without reading the rest.
// The caller chooses the shard, so nothing here depends on ranks.

#include "base/interval.h"
#include "quant/weights/stored_weights.h"

namespace burnish {

/// Selects a shard: either ranges of output channels, which are concatenated, or one range of input
/// features.
struct Cut {
  Intervals rows;
  std::optional<Interval> columns;
};

struct Shard {
  Weight weight;
  /// The input features that the shard holds. Packed words and groups are never split, so the range
  /// may be wider than the one requested.
  Interval columns;
};

/// `transposed` means that a dense weight is stored as [in, out].
Shard read_shard(Backend& backend, const StoredWeights& source, const StoredWeight& weight,
                 bool transposed, const Cut& cut);

/// Reads a matrix of `shape` onto the device, whose row `i` starts at element `first_element(i)` of
/// the tensor `name`. Throws InputError for a NaN or an infinity.
Tensor fetch_rows(Backend& backend, const Checkpoint& checkpoint, const std::string& name,
                  const Shape& shape, const std::function<int64_t(int64_t)>& first_element);

/// Returns the given rows of a weight. A packed weight stays packed.
Weight select_rows(Backend& backend, const Weight& weight, std::span<const int32_t> rows);

}  // namespace burnish
