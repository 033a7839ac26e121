#pragma once

// Readers for tensors that a Checkpoint presents in a different form than they are stored in.

#include "io/checkpoint.h"

namespace burnish {

/// Fills `bytes` with the whole rows that start at row `first`.
using RowReader =
    std::function<void(const TensorStore& store, int64_t first, std::span<std::byte> bytes)>;

/// Adapts a function that produces only whole rows into a reader of any byte range.
Checkpoint::Reader reading_by_rows(int64_t row_bytes, RowReader read_rows);

/// Returns a reader whose row `i` is row `source_row(i)` of `source`. `source` must have at least
/// one row.
Checkpoint::Reader gathering_rows(const TensorInfo& source,
                                  std::function<int64_t(int64_t)> source_row);

}  // namespace burnish
