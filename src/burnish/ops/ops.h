#pragma once

#include <span>

#include "ops/tape.h"

/// The back end's kernels as functions. Each checks its shapes and allocates its result, and none
/// changes an argument. Backend documents what each computes. The functions that take a
/// ComputeContext also record their backward rule on its tape, if it has one.
namespace burnish::ops {

/// Whether `x` is F32 and has this shape.
inline bool is_matrix(const Tensor& x, int64_t rows, int64_t columns) {
  return x.dtype() == DType::kF32 && x.rows() == rows && x.columns() == columns;
}

Tensor zeros(Backend& backend, DType dtype, const Shape& shape);
/// Returns an F32 tensor of ones.
Tensor ones(Backend& backend, const Shape& shape);
/// Returns the weight with all its tensors on the back end's device.
Weight upload(Backend& backend, Weight weight);
Tensor copy(ComputeContext compute, const Tensor& x);
/// Returns `x` if it is contiguous, and otherwise a contiguous copy.
Tensor contiguous(ComputeContext compute, const Tensor& x);
/// These concatenate along the columns and along the rows.
Tensor join_columns(ComputeContext compute, const std::vector<Tensor>& parts);
Tensor join_rows(ComputeContext compute, const std::vector<Tensor>& parts);
Tensor transpose(Backend& backend, const Tensor& x);
Tensor gather_rows(ComputeContext compute, const Tensor& x, std::span<const int32_t> rows);
/// Dequantizes or converts a weight to a weight type. A tensor of that type is returned uncopied.
Tensor to_dense(Backend& backend, const Weight& weight, DType dtype);
inline Tensor to_float(Backend& backend, const Weight& weight) {
  return to_dense(backend, weight, DType::kF32);
}
/// Dequantizes the codes to F32.
Tensor decode(Backend& backend, const QuantizedWeight& weight);

Tensor add(ComputeContext compute, const Tensor& a, const Tensor& b);
/// Multiplies elementwise.
Tensor multiply(ComputeContext compute, const Tensor& a, const Tensor& b);
/// `factor` has one element.
Tensor multiply_by_scalar(ComputeContext compute, const Tensor& x, const Tensor& factor);
Tensor subtract(Backend& backend, const Tensor& a, const Tensor& b);
Tensor scale(ComputeContext compute, const Tensor& x, std::span<const float> rows,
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
/// The result has `taps.rows()` - 1 rows fewer than `x`. With one tap, this scales and shifts each
/// column.
Tensor convolve(ComputeContext compute, const Tensor& x, const Tensor& taps, const Tensor& bias);
/// Adds a constant.
Tensor shift(ComputeContext compute, const Tensor& x, float term);
/// Returns the table of the opposite rotation.
Tensor inverse_rotation(Backend& backend, const Tensor& rotation);

// These treat each row as runs of `width` values.

Tensor mix_runs(ComputeContext compute, int64_t width, const Tensor& weights, const Tensor& x,
                bool transposed = false);
Tensor dot_runs(ComputeContext compute, int64_t width, const Tensor& a, const Tensor& b);
/// Returns one run: the sum of the runs of `x`, times `factor`.
Tensor sum_runs(ComputeContext compute, int64_t width, const Tensor& x, float factor = 1);
/// Divides each value by `epsilon` plus the sum of the values at its place in all the runs.
Tensor divide_by_sum_of_runs(ComputeContext compute, int64_t width, const Tensor& x, float epsilon);
/// Takes the softmax of the values at each place in the runs.
Tensor softmax_across_runs(ComputeContext compute, int64_t width, const Tensor& x);
/// Multiplies each of the `gates.columns()` equal runs in a row of `x` by its activated gate.
Tensor gate_runs(ComputeContext compute, Activation activation, const Tensor& gates,
                 const Tensor& x);

/// In sparse attention, the only keys that each query attends to.
struct ChosenKeys {
  /// F32 [queries, sets * count] on the host, or undefined if attention is dense.
  Tensor indices;
  int64_t sets = 1;   // The heads form so many equal groups, and each has its own indices.
  int64_t block = 1;  // An index stands for a block of so many keys.
};
/// One sequence of `attention`: its number of rows in the batch, and the keys and values that those
/// queries attend to.
struct AttentionSpan {
  int64_t queries;
  Tensor keys;
  Tensor values;
  bool bidirectional = false;  // See AttentionSequence.
  ChosenKeys chosen;
};
/// The spans take consecutive rows of `queries`. `sinks`, if defined, replace those of the shape.
Tensor attention(ComputeContext compute, AttentionShape shape, const Tensor& queries,
                 std::span<const AttentionSpan> spans, const Tensor& sinks = {});

/// The operands of `recurrence` for all the tokens of a batch, as in RecurrenceSequence.
struct RecurrenceInputs {
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor log_decays;
  Tensor strengths;
};
/// One sequence of `recurrence`: its number of rows in the batch, and the state that it updates.
struct RecurrenceSpan {
  int64_t tokens;
  Tensor state;
};
/// Returns the state that a sequence starts from.
Tensor initial_state(Backend& backend, const RecurrenceShape& shape);
/// The spans take consecutive rows. With a tape, each must start from the initial state, and decays
/// must not be per value channel.
Tensor recurrence(ComputeContext compute, const RecurrenceShape& shape,
                  const RecurrenceInputs& inputs, std::span<const RecurrenceSpan> spans);

/// Returns the min-max scales and zero points of each group of `x`.
QuantParams min_max_params(Backend& backend, const Tensor& x, ScaleFormat format,
                           GroupShape group_shape);
/// Returns the best range of each group; see Backend::search_ranges. An NVFP4 grid is searched with
/// plain scales, as in llm-compressor.
Tensor search_ranges(Backend& backend, const Tensor& x, Grid grid, GroupShape group_shape,
                     const RangeSearch& search, std::span<const float> importance);
/// Returns the scales and zero points for ranges in the layout that `search_ranges` returns.
QuantParams params_from_ranges(Backend& backend, const Tensor& ranges, ScaleFormat format,
                               GroupShape group_shape);
/// `encode` rounds each value to its nearest code, and `fake_quantize` also dequantizes the code.
Tensor encode(Backend& backend, const Tensor& x, const QuantParams& params);
Tensor fake_quantize(Backend& backend, const Tensor& x, const QuantParams& params);

/// Packs each row of codes, padding it with zero bits to a whole element of `dtype`.
Tensor pack(Backend& backend, const Tensor& codes, BitLayout layout, DType dtype);
Tensor pack(Backend& backend, const QuantizedWeight& weight, BitLayout layout, DType dtype);
Tensor unpack(Backend& backend, const Tensor& packed_codes, BitLayout layout, int64_t columns);
QuantizedWeight unpack(Backend& backend, const PackedWeight& weight);

}  // namespace burnish::ops
