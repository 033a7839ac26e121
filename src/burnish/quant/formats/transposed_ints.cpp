#include "quant/formats/transposed_ints.h"

#include "base/error.h"
#include "ops/ops.h"
#include "quant/formats/layer_parts.h"

namespace burnish {

Scheme read_int_scheme(int bits, const Json& group_size, bool symmetric) {
  const int64_t size = group_size.or_else(-1).integer(-1, 1 << 24);
  if (size == 0) group_size.reject("a number of columns, or -1 for one scale per channel");
  if (size < 0) return {{bits, symmetric}, Strategy::kRow};
  return {{bits, symmetric}, Strategy::kGroup, size};
}

int64_t stated_group_size(const Scheme& scheme) {
  return scheme.strategy == Strategy::kGroup ? scheme.group_size : -1;
}

QuantizedLayer adopt_ints(QuantizedLayer layer, const Format& format) {
  if (!format.holds(layer.scheme()) || layer.scheme().group_shape().rows != 1) {
    throw InputError("it is {}, which {} cannot store", layer.scheme().description(), format.name);
  }
  if (layer.encoding.inputs || layer.encoding.outputs)
    throw InputError(
        "its activations are quantized too, and the target format would lose their quantization");
  if (layer.is_embedding()) throw InputError("the target format can quantize only linear layers");
  const int bits = layer.scheme().grid.bits;
  if (layer.rows * bits % 32 != 0 || layer.columns * bits % 32 != 0) {
    throw InputError("its shape, [{}, {}], does not pack into whole 32-bit words", layer.rows,
                     layer.columns);
  }
  layer.encoding.format = &format;
  layer.dtype = DType::kF16;
  return layer;
}

Scheme common_scheme(const QuantizedModel& model) {
  if (model.attention)
    throw InputError(
        "its KV cache is quantized, and the target format would lose that quantization");
  const QuantizedLayer& first = model.layers[0];
  for (const QuantizedLayer& layer : model.layers) {
    if (layer.scheme() == first.scheme()) continue;
    throw InputError("{} is {}, but {} is {}, and the target format allows only one scheme",
                     first.module, first.scheme().description(), layer.module,
                     layer.scheme().description());
  }
  return first.scheme();
}

std::vector<LayerTensor> transposed_layout(const QuantizedLayer& layer, const Shape& words) {
  const int64_t groups = layer.scales_shape()[1];
  const int64_t zero_words = bit_layout(layer).length(layer.rows, DType::kI32);
  return {{{layer.name("qweight"), DType::kI32, words}, TensorRole::kCodes},
          {{layer.name("scales"), layer.dtype, {groups, layer.rows}}, TensorRole::kScales},
          {{layer.name("qzeros"), DType::kI32, {groups, zero_words}}, TensorRole::kZeroPoints}};
}

Tensor transposed_scales(Backend& backend, const QuantizedLayer& layer, const QuantParams& params) {
  const Tensor scales = ops::to_dense(backend, params.scales, DType::kF16);
  if (const int64_t changed = backend.difference(params.scales, scales).count; changed > 0) {
    throw InputError(
        "{}: {} holds scales as F16, which would change {} of these {} scales. Use --to dense, or "
        "quantize an F16 copy of the dense model.",
        layer.module, layer.format().name, changed, name_of(params.scales.dtype()));
  }
  return ops::transpose(backend, scales);
}

Tensor transposed_zero_points(Backend& backend, const QuantParams& params) {
  if (!params.grid.symmetric) return ops::transpose(backend, params.zero_points);
  return ops::zeros(backend, DType::kI8, {params.groups(), params.scales.rows()});
}

QuantParams params_from_transposed(Backend& backend, const QuantizedLayer& layer,
                                   const Tensor& scales, const Tensor& zero_points) {
  const bool symmetric = layer.scheme().grid.symmetric;
  if (symmetric && backend.range(zero_points).magnitude() > 0) {
    throw InputError(
        "`{}` holds zero points that are not the midpoint, but the config says that the scheme is "
        "symmetric. Check its `sym` and `checkpoint_format`.",
        layer.name("qzeros"));
  }
  return params_from(layer, ops::transpose(backend, scales),
                     symmetric ? Tensor() : ops::transpose(backend, zero_points));
}

}  // namespace burnish
