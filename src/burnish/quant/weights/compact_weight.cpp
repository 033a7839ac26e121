#include "quant/weights/compact_weight.h"

#include "base/threads.h"
#include "ops/ops.h"
#include "quant/weights/shards.h"

namespace burnish {

std::shared_ptr<const CompactWeight> CompactWeight::of(Backend& backend, const Weight& weight) {
  const auto* packed = std::get_if<PackedWeight>(&weight);
  if (packed != nullptr && size_of(packed->packed_codes.dtype()) > 1) return nullptr;
  const Tensor rows = packed != nullptr ? packed->packed_codes : std::get<Tensor>(weight);
  const auto result = std::make_shared<CompactWeight>();
  result->marks_ = ops::mark_nonzeros(backend, rows);
  if (result->marks_.count() == 0) return nullptr;
  result->values_ = ops::compact(backend, rows, result->marks_);
  if (result->bytes() >= rows.storage_bytes()) return nullptr;
  result->columns_ = rows.columns();
  if (packed == nullptr) return result;
  result->packed_ =
      std::get<PackedWeight>(select_rows(backend, weight, indices_in({{0, rows.rows()}})));
  result->packed_->packed_codes = {};
  return result;
}

Weight CompactWeight::expand(Backend& backend, int64_t begin, int64_t end) const {
  Tensor rows = backend.empty(values_.dtype(), {end - begin, columns_});
  backend.sparse().expand(values_, marks_.bitmask.slice_rows(begin, end),
                          std::span(marks_.starts).subspan(begin, end - begin + 1), rows);
  if (!packed_) return rows;
  PackedWeight slab = *packed_;
  slab.packed_codes = rows;
  for (Tensor* x : {&slab.params.scales, &slab.params.zero_points}) {
    if (x->defined()) *x = x->slice_rows(begin, end);
  }
  return slab;
}

Tensor CompactWeight::multiply(Backend& backend, const Tensor& x, const Tensor& bias) const {
  const int64_t rows = marks_.bitmask.rows();
  const int64_t step = round_up(ceil_div(backend.sizes().slab_elements / 2, columns_), 64);
  Tensor out = backend.empty(DType::kF32, {x.rows(), rows});
  for_each_in_order(ceil_div(rows, step), [&](int64_t slab) {
    const int64_t begin = slab * step;
    const int64_t end = std::min(begin + step, rows);
    backend.linear(x, expand(backend, begin, end),
                   bias.defined() ? bias.slice_columns(begin, end) : bias,
                   out.slice_columns(begin, end));
  });
  return out;
}

}  // namespace burnish
