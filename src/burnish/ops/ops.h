#pragma once

#include <span>

#include "ops/tape.h"

/// The back end's kernels as functions: each checks its shapes and allocates its result, and none
/// changes an argument. Model code is written in these alone. See Backend for what each computes.
/// Those that take an ComputeContext record their gradient on its tape.
namespace burnish::ops {

Tensor zeros(Backend& backend, DType dtype, const Shape& shape);
/// In F32.
Tensor ones(Backend& backend, const Shape& shape);
/// With all its tensors on the back end's device.
Weight upload(Backend& backend, Weight weight);
Tensor copy(ComputeContext compute, const Tensor& x);
/// Itself, unless there are gaps between its rows.
Tensor contiguous(ComputeContext compute, const Tensor& x);
/// Side by side, and one below another.
Tensor join_columns(ComputeContext compute, const std::vector<Tensor>& parts);
Tensor join_rows(Backend& backend, const std::vector<Tensor>& parts);
Tensor transpose(Backend& backend, const Tensor& x);
Tensor gather_rows(ComputeContext compute, const Tensor& x, std::span<const int32_t> rows);
/// The values as F32. A tensor that is F32 already is returned itself.
Tensor to_float(Backend& backend, const Weight& weight);
/// The same for any weight type.
Tensor to_dense(Backend& backend, const Weight& weight, DType dtype);
/// What its codes stand for, as F32.
Tensor decode(Backend& backend, const QuantizedWeight& weight);

Tensor add(ComputeContext compute, const Tensor& a, const Tensor& b);
Tensor subtract(Backend& backend, const Tensor& a, const Tensor& b);
Tensor scale(Backend& backend, const Tensor& x, std::span<const float> rows,
             std::span<const float> columns);
Tensor scale(ComputeContext compute, const Tensor& x, float factor);
Tensor hadamard(Backend& backend, const Tensor& x, int64_t block);
Tensor summarize_columns(Backend& backend, const Tensor& x);
Tensor linear(ComputeContext compute, const Tensor& x, const Weight& weight, const Tensor& bias);
Tensor normalize(ComputeContext compute, NormKind kind, float epsilon, const Tensor& x,
                 const Tensor& gain, const Tensor& bias);
Tensor activate(ComputeContext compute, Activation activation, const Tensor& x,
                const Tensor& multiplier);
Tensor rotate(ComputeContext compute, const RotaryShape& shape, const Tensor& x,
              const Tensor& rotation);

/// One sequence of `attention`: `queries` rows of the batch, and all that they may look at.
struct AttentionSpan {
  int64_t queries;
  Tensor keys;
  Tensor values;
  bool open = false;  // As in AttentionSequence.
};
/// The spans take consecutive rows of `queries`. `sinks`, if defined, replace those of the shape.
Tensor attention(ComputeContext compute, AttentionShape shape, const Tensor& queries,
                 std::span<const AttentionSpan> spans, const Tensor& sinks = {});

/// Min-max placements.
QuantParams cover_ranges(Backend& backend, const Tensor& x, Grid grid, GroupShape part,
                         float global_scale = 1, float min_nested_scale = 0);
/// A nested grid is searched with plain scales, as in llm-compressor.
Tensor search_ranges(Backend& backend, const Tensor& x, Grid grid, GroupShape part,
                     const RangeSearch& search, std::span<const float> importance);
/// The placements that cover such ranges.
QuantParams cover_found(Backend& backend, const Tensor& ranges, Grid grid, GroupShape part,
                        float global_scale = 1, float min_nested_scale = 0);
/// Rounds each value to its nearest code, or to what that code stands for.
Tensor encode(Backend& backend, const Tensor& x, const QuantParams& params);
Tensor fake_quantize(Backend& backend, const Tensor& x, const QuantParams& params);

/// Each row's stream is filled with zeros to a whole element of `dtype`.
Tensor pack(Backend& backend, const Tensor& codes, BitLayout fields, DType dtype);
Tensor pack(Backend& backend, const QuantizedWeight& weight, BitLayout fields, DType dtype);
Tensor unpack(Backend& backend, const Tensor& streams, BitLayout fields, int64_t columns);
QuantizedWeight unpack(Backend& backend, const PackedWeight& weight);
/// Streams that run down each column instead, in 32-bit words.
Tensor pack_columns(Backend& backend, const Tensor& codes, BitLayout fields);

}  // namespace burnish::ops
