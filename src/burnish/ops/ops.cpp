#include "ops/ops.h"

#include "backend/training_backend.h"
#include "base/error.h"
#include "base/ranges.h"

namespace burnish::ops {
namespace {

bool is_absent_or_matrix(const Tensor& x, int64_t rows, int64_t columns) {
  return !x.defined() || is_matrix(x, rows, columns);
}

// Returns an undefined tensor if `x` is undefined.
Tensor empty_like(Backend& backend, const Tensor& x) {
  BURNISH_ASSERT(x.dtype() == DType::kF32);
  return x.defined() ? backend.empty(DType::kF32, x.shape()) : Tensor();
}

bool can_quantize(const QuantParams& params, const Tensor& x) {
  return is_weight_type(x.dtype()) && !params.column_groups.defined() &&
         (!params.scales.defined() ||
          params.scales.shape() == params.group_shape.count_in(x.rows(), x.columns()));
}

// Concatenates along one axis, which `size` measures and `slice` cuts. `out` has the right shape.
Tensor join(ComputeContext compute, const std::vector<Tensor>& parts, const Tensor& out,
            int64_t (Tensor::*size)() const, Tensor (Tensor::*slice)(int64_t, int64_t) const) {
  const auto for_each_part = [=](const Tensor& whole, const auto& visit) {
    int64_t end = 0;
    for (const Tensor& part : parts) {
      end += (part.*size)();
      visit(part, (whole.*slice)(end - (part.*size)(), end));
    }
  };
  bool followed = false;
  for_each_part(out, [&](const Tensor& part, const Tensor& place) {
    BURNISH_ASSERT(part.dtype() == out.dtype() && part.rows() == place.rows() &&
                   part.columns() == place.columns());
    compute.backend.copy(part, place);
    followed = followed || compute.follows({&part});
  });
  if (!followed) return out;
  return compute.tape->record(out, [=](Tape& tape, const Tensor& gradient) {
    for_each_part(gradient, [&](const Tensor& part, const Tensor& own) {
      if (tape.follows(part)) tape.add(part, contiguous(tape.backend(), own));
    });
  });
}

}  // namespace

Tensor zeros(Backend& backend, DType dtype, const Shape& shape) {
  Tensor out = backend.empty(dtype, shape);
  backend.fill_zero(out);
  return out;
}

Tensor ones(Backend& backend, const Shape& shape) {
  Tensor out = backend.staging(DType::kF32, shape);
  std::fill_n(out.row<float>(0), element_count(shape), 1.0F);
  return backend.upload(out);
}

Weight upload(Backend& backend, Weight weight) {
  auto* packed = std::get_if<PackedWeight>(&weight);
  if (packed == nullptr) return backend.upload(std::get<Tensor>(weight));
  QuantParams& params = packed->params;
  for (Tensor* tensor : {&packed->packed_codes, &params.scales, &params.zero_points,
                         &params.column_groups, &params.table}) {
    *tensor = backend.upload(*tensor);
  }
  return weight;
}

Tensor copy(ComputeContext compute, const Tensor& x) {
  Tensor out = compute.backend.empty(x.dtype(), x.shape());
  compute.backend.copy(x, out);
  if (!compute.follows({&x})) return out;
  return compute.tape->record(out, [=](Tape& tape, const Tensor& gradient) {
    tape.add(x, contiguous(tape.backend(), gradient));
  });
}

Tensor contiguous(ComputeContext compute, const Tensor& x) {
  return x.stride() == x.columns() ? x : copy(compute, x);
}

Tensor join_columns(ComputeContext compute, const std::vector<Tensor>& parts) {
  const Shape shape = {parts[0].rows(), sum_over(parts, &Tensor::columns)};
  return join(compute, parts, compute.backend.empty(parts[0].dtype(), shape), &Tensor::columns,
              &Tensor::slice_columns);
}

Tensor join_rows(ComputeContext compute, const std::vector<Tensor>& parts) {
  const Shape shape = {sum_over(parts, &Tensor::rows), parts[0].columns()};
  return join(compute, parts, compute.backend.empty(parts[0].dtype(), shape), &Tensor::rows,
              &Tensor::slice_rows);
}

Tensor transpose(Backend& backend, const Tensor& x) {
  BURNISH_ASSERT(size_of(x.dtype()) <= 4);
  Tensor out = backend.empty(x.dtype(), {x.columns(), x.rows()});
  backend.transpose(x, out);
  return out;
}

Tensor gather_rows(ComputeContext compute, const Tensor& x, std::span<const int32_t> rows) {
  for (const int32_t row : rows) BURNISH_ASSERT(row >= 0 && row < x.rows());
  Tensor out = compute.backend.empty(x.dtype(), {std::ssize(rows), x.columns()});
  compute.backend.gather_rows(x, rows, out);
  if (!compute.follows({&x})) return out;
  return compute.tape->record(
      out, [x, rows = std::vector(rows.begin(), rows.end())](Tape& tape, const Tensor& gradient) {
        tape.backend().training().scatter_add_rows(gradient, rows, tape.sum(x));
      });
}

Tensor to_dense(Backend& backend, const Weight& weight, DType dtype) {
  BURNISH_ASSERT(is_weight_type(dtype));
  if (const auto* dense = std::get_if<Tensor>(&weight)) {
    BURNISH_ASSERT(is_float_type(dense->dtype()));
    if (dense->dtype() == dtype) return *dense;
  }
  Tensor out = backend.empty(dtype, {output_width(weight), input_width(weight)});
  backend.decode(weight, out);
  return out;
}

Tensor decode(Backend& backend, const QuantizedWeight& weight) {
  const Tensor& codes = weight.codes;
  return to_float(backend, PackedWeight{codes, kWholeBytes, codes.columns(), weight.params});
}

Tensor add(ComputeContext compute, const Tensor& a, const Tensor& b) {
  BURNISH_ASSERT(is_matrix(b, a.rows(), a.columns()));
  Tensor out = empty_like(compute.backend, a);
  if (!compute.only_records) compute.backend.add(a, b, out);
  if (!compute.follows({&a, &b})) return out;
  return compute.tape->record(out, [=](Tape& tape, const Tensor& gradient) {
    tape.add(a, gradient);
    tape.add(b, gradient);
  });
}

Tensor scale(ComputeContext compute, const Tensor& x, std::span<const float> rows,
             std::span<const float> columns) {
  BURNISH_ASSERT((rows.empty() || std::ssize(rows) == x.rows()) &&
                 (columns.empty() || std::ssize(columns) == x.columns()));
  Tensor out = empty_like(compute.backend, x);
  compute.backend.scale(x, rows, columns, out);
  if (!compute.follows({&x})) return out;
  return compute.tape->record(out, [x, rows = std::vector(rows.begin(), rows.end()),
                                    columns = std::vector(columns.begin(), columns.end())](
                                       Tape& tape, const Tensor& gradient) {
    tape.add(x, scale(tape.backend(), gradient, rows, columns));
  });
}

Tensor scale(ComputeContext compute, const Tensor& x, float factor) {
  return scale(compute, x, std::vector(x.rows(), factor), {});
}

Tensor multiply(ComputeContext compute, const Tensor& a, const Tensor& b) {
  return activate(compute, Activation::kIdentity, a, b);
}

Tensor multiply_by_scalar(ComputeContext compute, const Tensor& x, const Tensor& factor) {
  const Tensor factors = gather_rows(compute, factor, std::vector<int32_t>(x.columns()));
  return convolve(compute, x, factors.reshape({1, x.columns()}), {});
}

Tensor subtract(Backend& backend, const Tensor& a, const Tensor& b) {
  return add(backend, a, scale(backend, b, -1));
}

Tensor hadamard(Backend& backend, const Tensor& x, int64_t block) {
  BURNISH_ASSERT((block & (block - 1)) == 0 && x.columns() % block == 0);
  Tensor out = empty_like(backend, x);
  backend.hadamard(x, block, out);
  return out;
}

Tensor summarize_columns(Backend& backend, const Tensor& x) {
  BURNISH_ASSERT(x.dtype() == DType::kF32 && x.rows() > 0);
  Tensor out = backend.empty(DType::kF32, {kSummaryRows, x.columns()});
  backend.summarize_columns(x, out);
  return out;
}

Tensor linear(ComputeContext compute, const Tensor& x, const Weight& weight, const Tensor& bias) {
  BURNISH_ASSERT(is_matrix(x, x.rows(), input_width(weight)));
  BURNISH_ASSERT(is_absent_or_matrix(bias, 1, output_width(weight)));
  Tensor out = compute.backend.empty(DType::kF32, {x.rows(), output_width(weight)});
  if (!compute.only_records) compute.backend.linear(x, weight, bias, out);
  if (!compute.follows({&x, std::get_if<Tensor>(&weight), &bias})) return out;
  return compute.tape->record(out, [=](Tape& tape, const Tensor& gradient) {
    Backend& backend = tape.backend();
    const Tensor matrix = to_float(backend, weight);
    if (tape.follows(x)) {
      const Tensor grad_x = empty_like(tape.backend(), x);
      backend.gemm(gradient, matrix, {.compute_type = ComputeType::kAny16Bit}, grad_x);
      tape.add(x, grad_x);
    }
    const GemmOptions adds{
        .transpose_a = true, .accumulate = true, .compute_type = ComputeType::kBFloat16};
    if (tape.follows(matrix)) backend.gemm(gradient, x, adds, tape.sum(matrix));
    tape.add_broadcast(bias, gradient);
  });
}

Tensor normalize(ComputeContext compute, NormKind kind, float epsilon, const Tensor& x,
                 const Tensor& gain, const Tensor& bias) {
  BURNISH_ASSERT(is_matrix(gain, 1, gain.columns()) && x.columns() % gain.columns() == 0);
  BURNISH_ASSERT(is_absent_or_matrix(bias, 1, gain.columns()));
  Tensor out = empty_like(compute.backend, x);
  compute.backend.normalize(kind, epsilon, x, gain, bias, out);
  if (!compute.follows({&x, &gain, &bias})) return out;
  return compute.tape->record(out, [=](Tape& tape, const Tensor& gradient) {
    const Tensor grad_x = empty_like(tape.backend(), x);
    const Tensor gain_terms = empty_like(tape.backend(), x);
    tape.backend().training().normalize_gradient(kind, epsilon, x, gain, gradient, grad_x,
                                                 gain_terms);
    tape.add(x, grad_x);
    tape.add_broadcast(gain, gain_terms);
    tape.add_broadcast(bias, gradient);
  });
}

Tensor activate(ComputeContext compute, Activation activation, const Tensor& x,
                const Tensor& multiplier) {
  BURNISH_ASSERT(is_absent_or_matrix(multiplier, x.rows(), x.columns()));
  Tensor out = empty_like(compute.backend, x);
  compute.backend.activate(activation, x, multiplier, out);
  if (!compute.follows({&x, &multiplier})) return out;
  return compute.tape->record(out, [=](Tape& tape, const Tensor& gradient) {
    const Tensor grad_x = empty_like(tape.backend(), x);
    const Tensor grad_multiplier = empty_like(tape.backend(), multiplier);
    tape.backend().training().activate_gradient(activation, x, multiplier, gradient, grad_x,
                                                grad_multiplier);
    tape.add(x, grad_x);
    tape.add(multiplier, grad_multiplier);
  });
}

Tensor rotate(ComputeContext compute, const RotaryShape& shape, const Tensor& x,
              const Tensor& rotation) {
  BURNISH_ASSERT(is_matrix(rotation, x.rows(), rotation.columns()));
  BURNISH_ASSERT(rotation.columns() % 2 == 0 && x.columns() % shape.head_dim == 0 &&
                 shape.start + rotation.columns() <= shape.head_dim);
  Tensor out = empty_like(compute.backend, x);
  compute.backend.rotate(shape, x, rotation, out);
  if (!compute.follows({&x})) return out;
  // The gradient of a rotation is the inverse rotation.
  return compute.tape->record(out, [=](Tape& tape, const Tensor& gradient) {
    Backend& backend = tape.backend();
    tape.add(x, rotate(backend, shape, gradient, inverse_rotation(backend, rotation)));
  });
}

Tensor inverse_rotation(Backend& backend, const Tensor& rotation) {
  std::vector<float> signs(rotation.columns() / 2, 1);
  signs.resize(rotation.columns(), -1);
  return scale(backend, rotation, {}, signs);
}

Tensor shift(ComputeContext compute, const Tensor& x, float term) {
  return term == 0 ? x : activate(compute, {Activation::kClamp, INFINITY, term}, x, {});
}

Tensor convolve(ComputeContext compute, const Tensor& x, const Tensor& taps, const Tensor& bias) {
  BURNISH_ASSERT(is_matrix(taps, taps.rows(), x.columns()) && taps.rows() <= x.rows());
  BURNISH_ASSERT(is_absent_or_matrix(bias, 1, x.columns()));
  Tensor out = compute.backend.empty(DType::kF32, {x.rows() - taps.rows() + 1, x.columns()});
  compute.backend.convolve(x, taps, bias, out);
  if (!compute.follows({&x, &taps, &bias})) return out;
  return compute.tape->record(out, [=](Tape& tape, const Tensor& gradient) {
    Backend& backend = tape.backend();
    std::vector<int32_t> reversed;
    for (int32_t tap = 0; tap < taps.rows(); ++tap) {
      reversed.insert(reversed.begin(), tap);
      if (!tape.follows(taps)) continue;
      tape.add_broadcast(taps.slice_rows(tap, tap + 1),
                         multiply(backend, x.slice_rows(tap, tap + gradient.rows()), gradient));
    }
    tape.add_broadcast(bias, gradient);
    Tensor padded = gradient;
    if (taps.rows() > 1) {
      const Tensor padding = zeros(backend, DType::kF32, {taps.rows() - 1, x.columns()});
      padded = join_rows(backend, {padding, gradient, padding});
    }
    tape.add(x, convolve(backend, padded, gather_rows(backend, taps, reversed), {}));
  });
}

QuantParams min_max_params(Backend& backend, const Tensor& x, ScaleFormat format,
                           GroupShape group_shape) {
  BURNISH_ASSERT(is_weight_type(x.dtype()));
  const Shape counts = group_shape.count_in(x.rows(), x.columns());
  QuantParams out{
      .grid = format.grid,
      .group_shape = group_shape,
      .scales = backend.empty(format.scale_type(x.dtype()), counts),
      .zero_points = format.grid.symmetric ? Tensor() : backend.empty(DType::kI8, counts),
      .global_scale = format.global_scale,
      .min_nested_scale = format.min_nested_scale};
  backend.min_max_params(x, out);
  return out;
}

Tensor search_ranges(Backend& backend, const Tensor& x, Grid grid, GroupShape group_shape,
                     const RangeSearch& search, std::span<const float> importance) {
  BURNISH_ASSERT(is_weight_type(x.dtype()) &&
                 (importance.empty() || std::ssize(importance) == x.columns()));
  if (ScaleFormat(grid).has_global_scale()) grid.scaling = Scaling::kPlain;
  const Shape counts = group_shape.count_in(x.rows(), x.columns());
  Tensor out = backend.empty(x.dtype(), {counts[0], 2 * counts[1]});
  backend.search_ranges(x, grid, group_shape, search, importance, out);
  return out;
}

QuantParams params_from_ranges(Backend& backend, const Tensor& ranges, ScaleFormat format,
                               GroupShape group_shape) {
  QuantParams params = min_max_params(backend, ranges, format, {1, 2});
  params.group_shape = group_shape;
  return params;
}

Tensor encode(Backend& backend, const Tensor& x, const QuantParams& params) {
  BURNISH_ASSERT(can_quantize(params, x));
  Tensor codes = backend.empty(DType::kI8, x.shape());
  backend.encode(x, params, kWholeBytes, codes);
  return codes;
}

Tensor fake_quantize(Backend& backend, const Tensor& x, const QuantParams& params) {
  BURNISH_ASSERT(can_quantize(params, x));
  Tensor out = backend.empty(x.dtype(), x.shape());
  backend.fake_quantize(x, params, out);
  return out;
}

Tensor pack(Backend& backend, const Tensor& codes, BitLayout layout, DType dtype) {
  BURNISH_ASSERT(codes.dtype() == DType::kI8 && layout.bits >= 1 && layout.bits <= 8);
  if (layout == kWholeBytes && size_of(dtype) == 1) return codes.reinterpret(dtype);
  Tensor packed_codes = backend.empty(dtype, {codes.rows(), layout.length(codes.columns(), dtype)});
  backend.pack(codes, layout, packed_codes);
  return packed_codes;
}

Tensor pack(Backend& backend, const QuantizedWeight& weight, BitLayout layout, DType dtype) {
  if (weight.codes.defined()) return pack(backend, weight.codes, layout, dtype);
  const Tensor& x = weight.unrounded;
  BURNISH_ASSERT(can_quantize(weight.params, x));
  Tensor packed_codes = backend.empty(dtype, {x.rows(), layout.length(x.columns(), dtype)});
  backend.encode(x, weight.params, layout, packed_codes);
  return packed_codes;
}

Tensor unpack(Backend& backend, const Tensor& packed_codes, BitLayout layout, int64_t columns) {
  BURNISH_ASSERT(layout.bits >= 1 && layout.bits <= 8);
  BURNISH_ASSERT(packed_codes.columns() == layout.length(columns, packed_codes.dtype()));
  Tensor codes = backend.empty(DType::kI8, {packed_codes.rows(), columns});
  backend.unpack(packed_codes, layout, codes);
  return codes;
}

QuantizedWeight unpack(Backend& backend, const PackedWeight& weight) {
  return {unpack(backend, weight.packed_codes, weight.layout, weight.columns), weight.params};
}

}  // namespace burnish::ops
