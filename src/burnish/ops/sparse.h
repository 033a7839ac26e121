#pragma once

#include "backend/sparse_backend.h"

/// SparseBackend's kernels as functions, like those of ops.h.
namespace burnish::ops {

/// A mask.
Tensor keep_largest(Backend& backend, const Tensor& x, GroupShape part, int64_t count);
/// F32 `x` with +0 outside the mask.
Tensor masked(Backend& backend, const Tensor& x, const Tensor& mask);
Tensor nonzero_mask(Backend& backend, const Tensor& x);
int64_t count_nonzeros(Backend& backend, const Tensor& x);

/// A bitmask, and how many of its bits come before each row and after the last.
struct IndexedBitmask {
  Tensor bitmask;
  std::vector<int64_t> starts;

  [[nodiscard]] int64_t count() const { return starts.back(); }
};
IndexedBitmask mark_nonzeros(Backend& backend, const Tensor& x, Fours fours = {});
/// The marked elements, in one row.
Tensor compact(Backend& backend, const Tensor& x, const IndexedBitmask& marks);

}  // namespace burnish::ops
