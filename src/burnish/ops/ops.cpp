#include "ops/ops.h"

#include "base/error.h"

namespace burnish::ops {
namespace {

bool is_matrix(const Tensor& x, int64_t rows, int64_t columns) {
  return x.dtype() == DType::kF32 && x.rows() == rows && x.columns() == columns;
}

bool is_absent_or_matrix(const Tensor& x, int64_t rows, int64_t columns) {
  return !x.defined() || is_matrix(x, rows, columns);
}

Tensor empty_like(Backend& backend, const Tensor& x) {
  BURNISH_ASSERT(x.dtype() == DType::kF32);
  return backend.empty(DType::kF32, x.shape());
}

bool splits_evenly(const Tensor& weight, const Shape& parts) {
  return parts == Shape{1, 1} || (parts.size() == 2 && parts[0] == weight.rows() && parts[1] > 0 &&
                                  weight.columns() % parts[1] == 0);
}

}  // namespace

Tensor zeros(Backend& backend, DType dtype, const Shape& shape) {
  Tensor out = backend.empty(dtype, shape);
  backend.fill_zero(out);
  return out;
}

Tensor transpose(Backend& backend, const Tensor& x) {
  BURNISH_ASSERT(size_of(x.dtype()) <= 4);
  Tensor out = backend.empty(x.dtype(), {x.columns(), x.rows()});
  backend.transpose(x, out);
  return out;
}

Tensor gather_rows(Backend& backend, const Tensor& x, std::span<const int32_t> rows) {
  for (const int32_t row : rows) BURNISH_ASSERT(row >= 0 && row < x.rows());
  Tensor out = backend.empty(x.dtype(), {std::ssize(rows), x.columns()});
  backend.gather_rows(x, rows, out);
  return out;
}

Tensor to_float(Backend& backend, const Weight& weight) {
  if (const auto* dense = std::get_if<Tensor>(&weight)) {
    BURNISH_ASSERT(is_weight_type(dense->dtype()));
    if (dense->dtype() == DType::kF32) return *dense;
  }
  Tensor out = backend.empty(DType::kF32, {output_width(weight), input_width(weight)});
  backend.decode(weight, out);
  return out;
}

Tensor add(Backend& backend, const Tensor& a, const Tensor& b) {
  BURNISH_ASSERT(is_matrix(b, a.rows(), a.columns()));
  Tensor out = empty_like(backend, a);
  backend.add(a, b, out);
  return out;
}

Tensor linear(Backend& backend, const Tensor& x, const Weight& weight, const Tensor& bias) {
  BURNISH_ASSERT(is_matrix(x, x.rows(), input_width(weight)));
  BURNISH_ASSERT(is_absent_or_matrix(bias, 1, output_width(weight)));
  Tensor out = backend.empty(DType::kF32, {x.rows(), output_width(weight)});
  backend.linear(x, weight, bias, out);
  return out;
}

Tensor normalize(Backend& backend, NormKind kind, float epsilon, const Tensor& x,
                 const Tensor& gain, const Tensor& bias) {
  BURNISH_ASSERT(is_matrix(gain, 1, gain.columns()) && x.columns() % gain.columns() == 0);
  BURNISH_ASSERT(is_absent_or_matrix(bias, 1, gain.columns()));
  Tensor out = empty_like(backend, x);
  backend.normalize(kind, epsilon, x, gain, bias, out);
  return out;
}

Tensor activate(Backend& backend, Activation activation, const Tensor& x,
                const Tensor& multiplier) {
  BURNISH_ASSERT(is_absent_or_matrix(multiplier, x.rows(), x.columns()));
  Tensor out = empty_like(backend, x);
  backend.activate(activation, x, multiplier, out);
  return out;
}

Tensor rotate(Backend& backend, const Tensor& x, const Tensor& rotation) {
  BURNISH_ASSERT(is_matrix(rotation, x.rows(), rotation.columns()));
  BURNISH_ASSERT(rotation.columns() % 2 == 0 && x.columns() % rotation.columns() == 0);
  Tensor out = empty_like(backend, x);
  backend.rotate(x, rotation, out);
  return out;
}

Tensor attention(Backend& backend, const AttentionShape& shape, const Tensor& queries,
                 std::span<const AttentionSpan> spans) {
  BURNISH_ASSERT(queries.columns() == shape.heads * shape.head_dim);
  Tensor out = empty_like(backend, queries);
  std::vector<AttentionSequence> sequences;
  int64_t row = 0;
  for (const auto& [count, keys, values] : spans) {
    BURNISH_ASSERT(is_matrix(keys, values.rows(), shape.kv_heads * shape.head_dim));
    BURNISH_ASSERT(is_matrix(values, keys.rows(), keys.columns()) && count <= keys.rows());
    sequences.push_back(
        {queries.slice_rows(row, row + count), keys, values, out.slice_rows(row, row + count)});
    row += count;
  }
  BURNISH_ASSERT(row == queries.rows());
  backend.attention(shape, sequences);
  return out;
}

Placements cover_ranges(Backend& backend, const Tensor& weight, IntGrid grid, const Shape& parts) {
  BURNISH_ASSERT(is_weight_type(weight.dtype()) && splits_evenly(weight, parts));
  Placements out{.grid = grid, .scales = backend.empty(weight.dtype(), parts)};
  if (!grid.symmetric) out.zero_points = backend.empty(DType::kI8, parts);
  backend.cover_ranges(weight, out);
  return out;
}

Tensor encode(Backend& backend, const Tensor& weight, const Placements& placements) {
  BURNISH_ASSERT(is_weight_type(weight.dtype()));
  BURNISH_ASSERT(splits_evenly(weight, placements.scales.shape()));
  Tensor codes = backend.empty(DType::kI8, weight.shape());
  backend.encode(weight, placements, codes);
  return codes;
}

Tensor pack(Backend& backend, const Tensor& codes, int bits) {
  BURNISH_ASSERT(codes.dtype() == DType::kI8 && bits >= 1 && bits <= 8);
  Tensor words = backend.empty(DType::kI32, {codes.rows(), packed_words(codes.columns(), bits)});
  backend.pack(codes, bits, words);
  return words;
}

Tensor unpack(Backend& backend, const Tensor& words, int bits, int64_t columns) {
  BURNISH_ASSERT(words.dtype() == DType::kI32 && bits >= 1 && bits <= 8);
  BURNISH_ASSERT(words.columns() == packed_words(columns, bits));
  Tensor codes = backend.empty(DType::kI8, {words.rows(), columns});
  backend.unpack(words, bits, codes);
  return codes;
}

PackedWeight pack(Backend& backend, const QuantizedWeight& weight) {
  return {.words = pack(backend, weight.codes, weight.placements.grid.bits),
          .columns = weight.codes.columns(),
          .placements = weight.placements};
}

}  // namespace burnish::ops
