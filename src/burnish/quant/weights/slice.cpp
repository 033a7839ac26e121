#include "quant/weights/slice.h"

#include "base/error.h"
#include "ops/ops.h"
#include "quant/weights/shards.h"
#include "quant/weights/slabs.h"

namespace burnish {

Slice Slice::of_stack(const StoredWeight& weight, int64_t index) {
  const int64_t count = weight.rows() / weight.shape[0];
  return {weight, index * count, count};
}

Slice Slice::transposed() const {
  BURNISH_ASSERT(start_ == 0 && step_ == 1);
  Slice result = *this;
  result.transposed_ = !transposed_;
  result.rows_ = columns();
  return result;
}

Slice Slice::unrounded() const {
  Slice result = *this;
  result.unrounded_ = true;
  return result;
}

Slice Slice::every(int64_t step, int64_t start, int64_t count) const {
  BURNISH_ASSERT(start_ == 0 && step_ == 1 && start + (count - 1) * step < rows_);
  Slice result = *this;
  result.step_ = step;
  result.start_ = start;
  result.rows_ = count;
  return result;
}

Slice Slice::edited(Edit edit) const {
  BURNISH_ASSERT(step_ == 1);
  Slice result = *this;
  result.edit_ = std::move(edit);
  return result;
}

int64_t Slice::slab_unit() const {
  if (transposed_) return rows_;
  return weight_->layer ? burnish::slab_unit(*weight_->layer) : 1;
}

Tensor Slice::read_stored(Backend& backend, const StoredWeights& source, int64_t first,
                          int64_t count) const {
  first += stored_first_;
  Weight stored = source.read_rows(backend, *weight_, first, first + count);
  auto* packed = std::get_if<PackedWeight>(&stored);
  if (unrounded_ && packed != nullptr && packed->params.scales.defined() &&
      packed->params.grid.scaling == Scaling::kPlain) {
    packed->params.scales = ops::to_float(backend, packed->params.scales);
  }
  Tensor values = ops::to_dense(backend, stored, unrounded_ ? DType::kF32 : weight_->dtype);
  if (weight_->layer && backend.find_non_finite(values)) {
    throw InputError(
        "{}: `{}` dequantizes to values beyond the range of {}. Its scales are damaged.",
        source.checkpoint().place(), weight_->name, name_of(weight_->dtype));
  }
  return values;
}

Tensor Slice::read(Backend& backend, const StoredWeights& source, int64_t begin,
                   int64_t end) const {
  const int64_t first = start_ + begin * step_;
  const int64_t span = (end - begin - 1) * step_ + 1;
  Tensor rows = transposed_ ? ops::transpose(backend, read_stored(backend, source, 0, stored_rows_))
                                  .slice_rows(first, first + span)
                            : read_stored(backend, source, first, span);
  if (edit_)
    rows = ops::to_dense(backend, edit_(backend, ops::to_float(backend, rows)), rows.dtype());
  if (step_ == 1) return rows;
  std::vector<int32_t> chosen;
  for (int64_t row = 0; row < span; row += step_) chosen.push_back(static_cast<int32_t>(row));
  return ops::gather_rows(backend, rows, chosen);
}

Weight Slice::load(Backend& backend, const StoredWeights& source) const {
  if (!weight_->layer || transposed_ || edit_) return read(backend, source, 0, rows_);
  std::vector<int32_t> chosen;
  for (int64_t i = 0; i < rows_; ++i) chosen.push_back(static_cast<int32_t>(start_ + i * step_));
  return select_rows(
      backend, source.read_rows(backend, *weight_, stored_first_, stored_first_ + stored_rows_),
      chosen);
}

Tensor Slice::place_in(const Tensor& rows) const {
  if (step_ == 1) return rows.slice_rows(start_, start_ + rows_);
  return rows.reshape({rows_, step_ * columns()})
      .slice_columns(start_ * columns(), (start_ + 1) * columns());
}

}  // namespace burnish
