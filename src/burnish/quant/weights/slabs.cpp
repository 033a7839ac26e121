#include "quant/weights/slabs.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/ops.h"

namespace burnish {
namespace {

// Returns the layout of the layer's first `row` rows. Each tensor's size is then the byte offset at
// which row `row` starts.
std::vector<LayerTensor> layout_above(QuantizedLayer layer, int64_t row) {
  layer.rows = row;
  layer.stack = 0;
  return layer.tensors();
}

// Some writers leave a tensor of zeros, which is harmless. In packed words, however, zero bits
// stand for the lowest code, so a packed tensor is always rejected.
void require_no_zero_points(const TensorStore& store, const std::string& name) {
  if (store.find(name) == nullptr) return;
  const Tensor points = store.read(name);
  const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
  const bool packed = points.dtype() == DType::kI32;
  if (!packed && std::all_of(points.bytes().begin(), points.bytes().end(), is_zero)) return;
  throw InputError(
      "{} holds zero points, but the scheme is symmetric. Check that it belongs to these weights.",
      store.place_of(name));
}

}  // namespace

QuantizedLayer describe_layer(const TensorStore& store, std::string module, Encoding encoding) {
  return *describe_layer(store, std::move(module), encoding, Flaws());
}

std::optional<QuantizedLayer> describe_layer(const TensorStore& store, std::string module,
                                             Encoding encoding, const Flaws& flaws) {
  QuantizedLayer layer{std::move(module), encoding};
  const Format& format = layer.format();
  bool sound = true;
  // `measure` would stop at the first flaw. Names and dtypes do not depend on the layer's size, so
  // they can all be checked beforehand.
  for (LayerTensor& tensor : flaws.collects() ? format.layout(layer) : std::vector<LayerTensor>()) {
    if (const TensorInfo* found = store.find(tensor.name)) tensor.shape = found->shape;
    sound = flaws.require(store, tensor) && sound;
  }
  if (!sound || !flaws.attempt(Flaw::kLayer, layer.module, [&] { format.measure(store, layer); }))
    return std::nullopt;
  for (const LayerTensor& tensor : layer.tensors()) sound = flaws.require(store, tensor) && sound;
  if (layer.scheme().grid.symmetric) {
    const std::string points = layer.name("weight_zero_point");
    flaws.attempt(Flaw::kLayer, points, [&] { require_no_zero_points(store, points); });
  }
  return sound ? std::optional(layer) : std::nullopt;
}

int64_t slab_unit(const QuantizedLayer& layer) {
  if (!layer.tensor(TensorRole::kCodes).by_rows) return layer.rows;
  const Scheme& scheme = layer.scheme();
  // Zero points may be packed across rows, and 32 of them always fill whole words.
  return std::lcm(scheme.strategy == Strategy::kBlock ? scheme.block_rows : 1,
                  scheme.grid.symmetric ? 1 : 32);
}

Weight load_slab(Backend& backend, const TensorStore& store, const QuantizedLayer& layer,
                 int64_t begin, int64_t end) {
  BURNISH_ASSERT(begin % slab_unit(layer) == 0 && end <= layer.rows);
  const std::vector<LayerTensor> above = layout_above(layer, begin);
  std::vector<Tensor> tensors;
  for (const LayerTensor& tensor : layout_above(layer, end - begin)) {
    const int64_t offset = tensor.by_rows ? above[tensors.size()].bytes() : 0;
    tensors.push_back(store.fetch(backend, tensor.name, offset, tensor.shape));
  }
  return ops::upload(backend, layer.format().load(backend, layer, tensors));
}

void load_whole(Backend& backend, const TensorStore& store, const QuantizedLayer& layer) {
  load_slab(backend, store, layer, 0, layer.rows);
}

Weight store_slab(Backend& backend, const QuantizedLayer& layer, int64_t begin,
                  const QuantizedWeight& rows, const TensorSink& sink) {
  BURNISH_ASSERT(begin % slab_unit(layer) == 0);
  const std::vector<LayerTensor> above = layout_above(layer, begin);
  const std::vector<Tensor> tensors = layer.format().store(backend, layer, rows);
  for (size_t i = 0; i < tensors.size(); ++i) {
    BURNISH_ASSERT(tensors[i].dtype() == above[i].dtype);
    if (above[i].by_rows) sink(above[i].name, above[i].bytes(), tensors[i]);
    if (!above[i].by_rows && begin == 0) sink(above[i].name, 0, tensors[i]);
  }
  return layer.format().load(backend, layer, tensors);
}

}  // namespace burnish
