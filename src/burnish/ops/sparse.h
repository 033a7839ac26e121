#pragma once

#include "backend/sparse_backend.h"

/// SparseBackend's kernels as functions that check shapes and allocate results, as in ops.h.
namespace burnish::ops {

/// Returns a mask that keeps the `count` largest magnitudes of each group.
Tensor keep_largest(Backend& backend, const Tensor& x, GroupShape group_shape, int64_t count);
/// Returns F32 `x` with +0 outside the mask.
Tensor masked(Backend& backend, const Tensor& x, const Tensor& mask);
Tensor nonzero_mask(Backend& backend, const Tensor& x);
int64_t count_nonzeros(Backend& backend, const Tensor& x);

/// A bitmask with its row offsets. `starts[i]` counts the bits set before row i, and the last entry
/// is the total.
struct IndexedBitmask {
  Tensor bitmask;
  std::vector<int64_t> starts;

  [[nodiscard]] int64_t count() const { return starts.back(); }
};
IndexedBitmask mark_nonzeros(Backend& backend, const Tensor& x, NibbleMap padding = {});
/// Returns the elements of `x` whose bits are set, as one row.
Tensor compact(Backend& backend, const Tensor& x, const IndexedBitmask& nonzeros);

}  // namespace burnish::ops
