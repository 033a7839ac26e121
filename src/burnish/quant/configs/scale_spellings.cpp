#include "quant/configs/scale_spellings.h"

#include <cstring>

#include "io/row_readers.h"

namespace burnish {
namespace {

using Rearrangement = Checkpoint::Rearrangement;

Checkpoint::Reader exponents_as_floats(const std::string& source) {
  return reading_by_rows(
      sizeof(float), [source](const TensorStore& store, int64_t first, std::span<std::byte> bytes) {
        std::vector<uint8_t> exponents(bytes.size() / sizeof(float));
        store.read(source, first, std::as_writable_bytes(std::span(exponents)));
        std::vector<float> scales(exponents.size());
        std::ranges::transform(exponents, scales.begin(), from_e8m0);
        std::memcpy(bytes.data(), scales.data(), bytes.size());
      });
}

// Returns the layer's number of rows, or 0 if its codes are not a matrix.
int64_t normalize_codes(const TensorStore& store, const QuantizedLayer& layer,
                        Rearrangement& changes) {
  const std::string wanted = layer.tensor(TensorRole::kCodes).name;
  const TensorInfo* codes = store.find(wanted);
  if (codes == nullptr && layer.encoding.format == &kMxfp4Format) {
    codes = store.find(layer.name("weight"));
    if (codes != nullptr && (codes->dtype == DType::kI8 || codes->dtype == DType::kU8))
      changes.replace(codes->name, {wanted, DType::kU8, codes->shape});
  }
  return codes != nullptr && codes->shape.size() == 2 ? codes->shape[0] : 0;
}

void normalize_weight_scale(const TensorInfo& stored, const QuantizedLayer& layer,
                            int64_t mx_block_rows, Rearrangement& changes) {
  const Scheme& scheme = layer.scheme();
  TensorInfo shown = {layer.tensor(TensorRole::kScales).name, stored.dtype, stored.shape};
  Shape& shape = shown.shape;
  if (scheme.strategy == Strategy::kRow && shape.size() == 1) shape.push_back(1);
  // ModelOpt stores block scales with four axes, so that they broadcast over the blocks.
  if (shape.size() == 4 && shape[1] == 1 && shape[3] == 1) shape = {shape[0], shape[2]};

  Checkpoint::Reader reader;
  if (holds_exponents(stored) && scheme.grid.scaling == Scaling::kPowerOfTwo) {
    shown.dtype = DType::kU8;
    if (scheme.grid.bits == 8 && mx_block_rows > 1 && stored.bytes() > 0 && shape.size() == 2 &&
        shape[0] == ceil_div(layer.rows, mx_block_rows)) {
      shape[0] = layer.rows;
      reader = gathering_rows(stored, [=](int64_t row) { return row / mx_block_rows; });
    }
  } else if (holds_exponents(stored) && scheme.strategy == Strategy::kBlock) {
    shown.dtype = DType::kF32;
    reader = exponents_as_floats(stored.name);
  }
  if (shown.name != stored.name || shown.dtype != stored.dtype || shape != stored.shape)
    changes.replace(stored.name, shown, reader);
}

void normalize_input_scale(const TensorStore& store, const QuantizedLayer& layer,
                           Rearrangement& changes) {
  const std::string wanted = layer.name("input_scale");
  for (const char* leaf : {"input_scale", "activation_scale", "qscale_act"}) {
    const TensorInfo* stored = store.find(layer.name(leaf));
    if (stored == nullptr) continue;
    if (!layer.encoding.has_scale(Side::kInput)) {
      changes.hidden.insert(stored->name);
    } else if (stored->name != wanted) {
      changes.replace(stored->name, {wanted, stored->dtype, stored->shape});
    }
  }
}

}  // namespace

const TensorInfo* find_weight_scale(const TensorStore& store, const std::string& module) {
  for (const char* ending : {".weight_scale", ".weight_scale_inv", ".qscale_weight"}) {
    if (const TensorInfo* scale = store.find(module + ending)) return scale;
  }
  // DeepSeek V4 uses `.scale`. Some norms do too, so it counts only beside one-byte codes.
  const TensorInfo* codes = store.find(module + ".weight");
  return codes != nullptr && size_of(codes->dtype) == 1 ? store.find(module + ".scale") : nullptr;
}

void normalize_scales(Checkpoint& checkpoint, const LayerEncoding& encoding_of,
                      int64_t mx_block_rows) {
  Rearrangement changes;
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    const std::string module = tensor.name.substr(0, tensor.name.rfind('.'));
    const TensorInfo* scale = find_weight_scale(checkpoint, module);
    if (scale == nullptr || scale->name != tensor.name) continue;
    const std::optional<Encoding> encoding = encoding_of(checkpoint, module);
    if (!encoding || !encoding->weights.grid.floating) continue;
    QuantizedLayer layer{module, *encoding};
    layer.rows = normalize_codes(checkpoint, layer, changes);
    normalize_weight_scale(tensor, layer, mx_block_rows, changes);
    normalize_input_scale(checkpoint, layer, changes);
  }
  checkpoint.rearrange(changes);
}

}  // namespace burnish
