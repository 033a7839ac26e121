// compressed-tensors' `pack-quantized`: integer codes, bit-packed along each row into 32-bit words.
//
// Since compressed-tensors 0.18, codes of 3, 5, 6 and 7 bits cross word boundaries. Earlier
// releases used the same format name, but put as many whole codes as fit into each word and padded
// the rest. Burnish reads that layout but does not write it.

#include "base/error.h"
#include "ops/ops.h"
#include "quant/formats/layer_parts.h"

namespace burnish {
namespace {

enum Index { kWords, kScales, kShape, kZeroPoints };

bool is_padded(const QuantizedLayer& layer) {
  return layer.encoding.format == &kPaddedPackQuantizedFormat;
}

int64_t word_count(const QuantizedLayer& layer, int64_t codes) {
  const BitLayout fields = bit_layout(layer);
  return is_padded(layer) ? ceil_div(codes, 32 / fields.bits) : fields.length(codes, DType::kI32);
}

// If every row has its own zero points, they are packed too, down each column.
bool packs_zero_points(const QuantizedLayer& layer) {
  return layer.scheme().group_shape().rows == 1;
}

bool holds(const Scheme& scheme) { return !scheme.grid.floating; }

void measure(const TensorStore& store, QuantizedLayer& layer) {
  const Shape& words = require_axes(store, layer.name("weight_packed"), 2);
  store.require({layer.name("weight_shape"), DType::kI64, {2}});
  const Tensor shape = store.read(layer.name("weight_shape"));
  layer.rows = shape.row<int64_t>(0)[0];
  layer.columns = shape.row<int64_t>(0)[1];
  if (layer.rows != words[0] || layer.columns < 1 || layer.columns > 32 * words[1] ||
      !layer.scheme().divides(layer.columns)) {
    throw InputError(
        "{} is [{}, {}], which does not match packed weights of shape {} with {}. Check that the "
        "config belongs to these weights.",
        store.place_of(layer.name("weight_shape")), layer.rows, layer.columns, to_string(words),
        layer.scheme().granularity());
  }
  layer.dtype = require_weight_type(store, layer.name("weight_scale"));
  layer.scattered = scatters_columns(store, layer, layer.name("weight_g_idx"));

  // The config's version suggested a packing, but the number of words is more reliable.
  QuantizedLayer other = layer;
  other.encoding.format = is_padded(layer) ? &kPackQuantizedFormat : &kPaddedPackQuantizedFormat;
  if (word_count(layer, layer.columns) != words[1] &&
      word_count(other, layer.columns) == words[1]) {
    layer = other;
  }
}

std::vector<LayerTensor> layout(const QuantizedLayer& layer) {
  std::vector<LayerTensor> tensors = {
      {{layer.name("weight_packed"), DType::kI32, {layer.rows, word_count(layer, layer.columns)}},
       TensorRole::kCodes,
       !is_padded(layer)},
      per_group(layer, TensorRole::kScales, "weight_scale", layer.dtype),
      {{layer.name("weight_shape"), DType::kI64, {2}}},
  };
  if (!layer.scheme().grid.symmetric) {
    LayerTensor& zeros = tensors.emplace_back(
        per_group(layer, TensorRole::kZeroPoints, "weight_zero_point", DType::kI8));
    if (packs_zero_points(layer)) {
      zeros.dtype = DType::kI32;
      zeros.shape[0] = word_count(layer, layer.rows);
    }
  }
  if (layer.scattered)
    tensors.push_back({{layer.name("weight_g_idx"), DType::kI32, {layer.columns}}});
  return tensors;
}

std::vector<Tensor> store(Backend& backend, const QuantizedLayer& layer,
                          const QuantizedWeight& weight) {
  BURNISH_ASSERT(!layer.scattered);
  const Tensor shape(DType::kI64, {2});
  shape.row<int64_t>(0)[0] = layer.rows;
  shape.row<int64_t>(0)[1] = layer.columns;
  std::vector<Tensor> tensors = {ops::pack(backend, weight, bit_layout(layer), DType::kI32),
                                 weight.params.scales, shape};
  Tensor zeros = weight.params.zero_points;
  if (!zeros.defined()) return tensors;
  if (packs_zero_points(layer)) {
    zeros = ops::transpose(backend, ops::pack(backend, ops::transpose(backend, zeros),
                                              bit_layout(layer), DType::kI32));
  }
  tensors.push_back(zeros);
  return tensors;
}

// Returns each row as a continuous bit stream of `codes` codes, with any padding between words
// removed.
Tensor streams_of(Backend& backend, const QuantizedLayer& layer, Tensor words, int64_t codes) {
  if (!is_padded(layer)) return words;
  words = words.host();
  const int used = 32 - 32 % bit_layout(layer).bits;
  Tensor streams =
      backend.staging(DType::kI32, {words.rows(), bit_layout(layer).length(codes, DType::kI32)});
  for (int64_t row = 0; row < words.rows(); ++row) {
    uint64_t pending = 0;
    int pending_bits = 0;
    for (int64_t from = 0, to = 0; to < streams.columns(); ++to) {
      for (; pending_bits < 32 && from < words.columns(); pending_bits += used) {
        pending |= (words.row<uint32_t>(row)[from++] & ((uint64_t{1} << used) - 1)) << pending_bits;
      }
      streams.row<uint32_t>(row)[to] = static_cast<uint32_t>(pending);
      pending >>= 32;
      pending_bits -= 32;
    }
  }
  return streams;
}

Weight load(Backend& backend, const QuantizedLayer& layer, const std::vector<Tensor>& tensors) {
  const int64_t rows = tensors[kWords].rows();
  Tensor zeros = layer.scheme().grid.symmetric ? Tensor() : tensors[kZeroPoints];
  if (zeros.defined() && packs_zero_points(layer)) {
    const Tensor streams = streams_of(backend, layer, ops::transpose(backend, zeros), rows);
    zeros = ops::transpose(backend, ops::unpack(backend, streams, bit_layout(layer), rows));
  }
  QuantParams params = params_from(layer, tensors[kScales], zeros);
  if (layer.scattered) params.column_groups = tensors.back();
  return PackedWeight{streams_of(backend, layer, tensors[kWords], layer.columns), bit_layout(layer),
                      layer.columns, params};
}

}  // namespace

constexpr Format kPackQuantizedFormat{"pack-quantized", ".weight_scale", holds, measure,
                                      layout,           store,           load};
constexpr Format kPaddedPackQuantizedFormat{.name = kPackQuantizedFormat.name,
                                            .marker = kPackQuantizedFormat.marker,
                                            .holds = holds,
                                            .measure = measure,
                                            .layout = layout,
                                            .load = load,
                                            .divisible = false};

}  // namespace burnish
