#include "ops/sparse.h"

#include <numeric>

#include "base/error.h"
#include "ops/ops.h"

namespace burnish::ops {

Tensor keep_largest(Backend& backend, const Tensor& x, GroupShape group_shape, int64_t count) {
  group_shape = {std::min(group_shape.rows, x.rows()), std::min(group_shape.columns, x.columns())};
  BURNISH_ASSERT(x.dtype() == DType::kF32 && x.rows() % group_shape.rows == 0 &&
                 x.columns() % group_shape.columns == 0 && count >= 0 &&
                 count <= group_shape.rows * group_shape.columns);
  if (count == 0) return zeros(backend, DType::kI8, x.shape());
  Tensor mask = backend.empty(DType::kI8, x.shape());
  backend.sparse().keep_largest(x, group_shape, count, mask);
  return mask;
}

Tensor masked(Backend& backend, const Tensor& x, const Tensor& mask) {
  BURNISH_ASSERT(x.dtype() == DType::kF32 && x.rows() == mask.rows() &&
                 x.columns() == mask.columns());
  Tensor out = copy(backend, x);
  backend.sparse().masked_fill(mask, false, 0, out);
  return out;
}

Tensor nonzero_mask(Backend& backend, const Tensor& x) {
  return unpack(backend, mark_nonzeros(backend, x).bitmask, {1}, x.columns());
}

int64_t count_nonzeros(Backend& backend, const Tensor& x) {
  return mark_nonzeros(backend, x).count();
}

IndexedBitmask mark_nonzeros(Backend& backend, const Tensor& x, NibbleMap padding) {
  BURNISH_ASSERT(size_of(x.dtype()) <= 4 && (padding == NibbleMap() || x.columns() % 4 == 0));
  IndexedBitmask nonzeros{backend.empty(DType::kU8, {x.rows(), ceil_div(x.columns(), 8)}), {0}};
  const std::vector<int64_t> counts = backend.sparse().mark_nonzeros(x, padding, nonzeros.bitmask);
  std::partial_sum(counts.begin(), counts.end(), std::back_inserter(nonzeros.starts));
  return nonzeros;
}

Tensor compact(Backend& backend, const Tensor& x, const IndexedBitmask& nonzeros) {
  Tensor values = backend.empty(x.dtype(), {nonzeros.count()});
  backend.sparse().compact(x, nonzeros.bitmask, nonzeros.starts, values);
  return values;
}

}  // namespace burnish::ops
