#include "ops/sparse.h"

#include <numeric>

#include "base/error.h"
#include "ops/ops.h"

namespace burnish::ops {

Tensor keep_largest(Backend& backend, const Tensor& x, GroupShape part, int64_t count) {
  part = {std::min(part.rows, x.rows()), std::min(part.columns, x.columns())};
  BURNISH_ASSERT(x.dtype() == DType::kF32 && x.rows() % part.rows == 0 &&
                 x.columns() % part.columns == 0 && count >= 0 &&
                 count <= part.rows * part.columns);
  if (count == 0) return zeros(backend, DType::kI8, x.shape());
  Tensor mask = backend.empty(DType::kI8, x.shape());
  backend.sparse().keep_largest(x, part, count, mask);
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

IndexedBitmask mark_nonzeros(Backend& backend, const Tensor& x, Fours fours) {
  BURNISH_ASSERT(size_of(x.dtype()) <= 4 && (fours == Fours() || x.columns() % 4 == 0));
  IndexedBitmask marks{backend.empty(DType::kU8, {x.rows(), ceil_div(x.columns(), 8)}), {0}};
  const std::vector<int64_t> counts = backend.sparse().mark_nonzeros(x, fours, marks.bitmask);
  std::partial_sum(counts.begin(), counts.end(), std::back_inserter(marks.starts));
  return marks;
}

Tensor compact(Backend& backend, const Tensor& x, const IndexedBitmask& marks) {
  Tensor values = backend.empty(x.dtype(), {marks.count()});
  backend.sparse().compact(x, marks.bitmask, marks.starts, values);
  return values;
}

}  // namespace burnish::ops
