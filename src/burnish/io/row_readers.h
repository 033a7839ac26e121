#pragma once

// Readers for tensors that a Checkpoint shows in another form than its files have.

#include "io/checkpoint.h"

namespace burnish {

/// Fills `bytes` with the whole rows that start at row `first`.
using RowReader =
    std::function<void(const TensorStore& store, int64_t first, std::span<std::byte> bytes)>;

/// Serves any range of bytes from a function that makes only whole rows.
Checkpoint::Reader reading_by_rows(int64_t row_bytes, RowReader read_rows);

/// Row `i` of the result is row `source_row(i)` of `source`, which must have at least one row.
Checkpoint::Reader gathering_rows(const TensorInfo& source,
                                  std::function<int64_t(int64_t)> source_row);

}  // namespace burnish
