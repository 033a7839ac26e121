#pragma once

#include <span>

#include "backend/backend.h"

/// The back end's kernels as functions: each checks its shapes and allocates its result, and none
/// changes an argument. Model code is written in these alone. See Backend for what each computes.
namespace burnish::ops {

Tensor zeros(Backend& backend, DType dtype, const Shape& shape);
Tensor transpose(Backend& backend, const Tensor& x);
Tensor gather_rows(Backend& backend, const Tensor& x, std::span<const int32_t> rows);
/// The values as F32. A tensor that is F32 already is returned itself.
Tensor to_float(Backend& backend, const Weight& weight);

Tensor add(Backend& backend, const Tensor& a, const Tensor& b);
Tensor linear(Backend& backend, const Tensor& x, const Weight& weight, const Tensor& bias);
Tensor normalize(Backend& backend, NormKind kind, float epsilon, const Tensor& x,
                 const Tensor& gain, const Tensor& bias);
Tensor activate(Backend& backend, Activation activation, const Tensor& x, const Tensor& multiplier);
Tensor rotate(Backend& backend, const Tensor& x, const Tensor& rotation);

/// One sequence of `attention`: `queries` rows of the batch, and all that they may look at.
struct AttentionSpan {
  int64_t queries;
  Tensor keys;
  Tensor values;
};
/// The spans take consecutive rows of `queries`.
Tensor attention(Backend& backend, const AttentionShape& shape, const Tensor& queries,
                 std::span<const AttentionSpan> spans);

/// Min-max placements, with scales of the weight's own type. `parts` is the shape of the scales.
Placements cover_ranges(Backend& backend, const Tensor& weight, IntGrid grid, const Shape& parts);
/// Rounds each weight to its nearest code.
Tensor encode(Backend& backend, const Tensor& weight, const Placements& placements);
Tensor pack(Backend& backend, const Tensor& codes, int bits);
Tensor unpack(Backend& backend, const Tensor& words, int bits, int64_t columns);
PackedWeight pack(Backend& backend, const QuantizedWeight& weight);

}  // namespace burnish::ops
