// compressed-tensors' `marlin-24`, last written by its release 0.14: 2:4 sparse integer weights, in
// the order in which sparse tensor cores read them. Only two codes of each group of four are
// stored, and `meta` gives their positions.

#include "base/error.h"
#include "base/threads.h"
#include "ops/ops.h"
#include "ops/sparse.h"
#include "quant/formats/layer_parts.h"
#include "quant/weights/slabs.h"

namespace burnish {
namespace {

enum Index { kWords, kScales, kMeta };

constexpr int64_t kTileRows = 64;

// A group of four with fewer than two non-zeros is padded as in the reference implementation.
constexpr NibbleMap kPadded{0xfedcba9c765c365c};
// These tables convert between a 4-bit mask with two bits set and the two positions, encoded as
// first | second << 2. Invalid values map to zero.
constexpr NibbleMap kMaskToPositions{0x000e0dc009804000};
constexpr NibbleMap kPositionsToMask{0x0ca9006500030000};

// The matrix row and column of each element of a stored tile.
using Tile = std::vector<std::pair<int, int>>;

Tile code_tile(int bits) {
  const int word = 32 / bits;
  Tile tile;
  for (int place = 0; place < 1024; ++place) {
    // Within a word, the codes with even indices come first.
    const int slot = place % word;
    const int p = place - slot + slot % (word / 2) * 2 + slot / (word / 2);
    const int lane = p / 32;
    const int row = lane / 8 * 16 + lane / 4 % 2 * 8 + p / 4 % 2 * 4 + p / 8 % 4;
    tile.emplace_back(row, lane % 4 * 2 + p % 2 + p % 4 / 2 * 8);
  }
  return tile;
}

Tile meta_tile() {
  Tile tile(2 * kTileRows);
  for (int row = 0; row < kTileRows; ++row) {
    const int moved = row % 2 * 2 + row % 8 / 4 + row % 4 / 2 * 32 + row / 8 * 4;
    for (const int column : {0, 1})
      tile[2 * (moved - moved % 2 + column) + moved % 2] = {row, column};
  }
  return tile;
}

// Copies a matrix into its tiles if `stores` is set, and back otherwise. Each row of `tiles` holds
// one column of tiles. Both tensors are on the host.
template <typename T>
void retile(const Tensor& matrix, const Tile& tile, bool stores, const Tensor& tiles) {
  const int64_t width = std::ssize(tile) / kTileRows;
  std::vector<int64_t> offsets;
  for (const auto& [row, column] : tile) offsets.push_back(row * matrix.stride() + column);
  parallel_for(matrix.rows() / kTileRows, 1, [&](int64_t begin, int64_t end) {
    for (int64_t band = begin; band < end; ++band) {
      for (int64_t i = 0; i < tiles.rows(); ++i) {
        T* corner = matrix.row<T>(band * kTileRows) + i * width;
        T* run = tiles.row<T>(i) + band * std::ssize(tile);
        for (const int64_t offset : offsets) {
          stores ? * run = corner[offset] : corner[offset] = *run;
          ++run;
        }
      }
    }
  });
}

void translate(NibbleMap table, const Tensor& x) {
  for (uint8_t& byte : std::span(x.row<uint8_t>(0), x.storage_bytes())) byte = table(byte);
}

// Reinterprets the bytes of a matrix as another dtype.
Tensor reinterpreted(const Tensor& x, DType dtype) {
  return {dtype, {x.rows(), x.row_bytes() / size_of(dtype)}, x.storage()};
}

// Returns the permutation that gathers the rows' scales into their stored order if `stores` is set,
// and its inverse otherwise.
std::vector<int32_t> scale_order(const QuantizedLayer& layer, bool stores) {
  const bool shuffled = layer.scheme().group_shape().columns < layer.columns / 2;
  std::vector<int32_t> order(layer.rows);
  for (int32_t i = 0; i < layer.rows; ++i) {
    const int32_t row = shuffled ? i - i % 8 + i % 8 / 2 + i % 2 * 4 : i;
    order[stores ? i : row] = stores ? row : i;
  }
  return order;
}

bool holds(const Scheme& scheme) {
  const bool grouped = scheme.strategy == Strategy::kGroup && scheme.group_size == 128;
  return (scheme.grid == Grid{4} || scheme.grid == Grid{8}) &&
         (grouped || scheme.strategy == Strategy::kRow);
}

void measure(const TensorStore& store, QuantizedLayer& layer) {
  const Shape& meta = require_axes(store, layer.name("meta"), 2);
  layer.rows = meta[1] / 2;
  layer.columns = meta[0] * 32;
  layer.dtype = DType::kF16;
  if (const std::string misfit = marlin24_incompatibility(layer); !misfit.empty())
    throw InputError("{} is damaged: {}.", store.place_of(layer.name("meta")), misfit);
}

std::vector<LayerTensor> layout(const QuantizedLayer& layer) {
  const int64_t tiles = layer.columns / 32;
  return {
      {{layer.name("weight_packed"), DType::kI32, {tiles, layer.rows * bit_layout(layer).bits / 2}},
       TensorRole::kCodes},
      {{layer.name("scale_packed"), DType::kF16, {layer.scales_shape()[1], layer.rows}},
       TensorRole::kScales},
      {{layer.name("meta"), DType::kI16, {tiles, 2 * layer.rows}}}};
}

std::vector<Tensor> store(Backend& backend, const QuantizedLayer& layer,
                          const QuantizedWeight& weight) {
  const Tensor codes =
      weight.codes.defined() ? weight.codes : ops::encode(backend, weight.unrounded, weight.params);
  const ops::IndexedBitmask marks = ops::mark_nonzeros(backend, codes, kPadded);
  if (2 * marks.count() != layer.rows * layer.columns) {
    throw InputError("{} is not 2:4, which marlin-24 needs. Prune it first.", layer.module);
  }
  const Tensor kept =
      ops::compact(backend, codes, marks).host().reshape({layer.rows, layer.columns / 2});
  const Tensor tiles = backend.staging(DType::kI8, {layer.columns / 32, 16 * layer.rows});
  retile<int8_t>(kept, code_tile(bit_layout(layer).bits), true, tiles);

  const Tensor meta(DType::kI16, layout(layer)[kMeta].shape);
  retile<uint16_t>(reinterpreted(marks.bitmask.host(), DType::kI16), meta_tile(), true, meta);
  translate(kMaskToPositions, meta);

  const Tensor scales = ops::to_dense(backend, weight.params.scales, DType::kF16);
  if (backend.find_non_finite(scales))
    throw InputError("{}: its scales overflow F16, in which marlin-24 holds them.", layer.module);
  return {ops::pack(backend, tiles, bit_layout(layer), DType::kI32),
          ops::transpose(backend, ops::gather_rows(backend, scales, scale_order(layer, true))),
          meta};
}

Weight load(Backend& backend, const QuantizedLayer& layer, const std::vector<Tensor>& tensors) {
  const Tensor meta(DType::kI16, {layer.rows, layer.columns / 16});
  retile<uint16_t>(meta, meta_tile(), false, tensors[kMeta].host());
  translate(kPositionsToMask, meta);
  const Tensor bitmask = reinterpreted(meta, DType::kU8);
  const auto lacks_marks = [](std::byte byte) {
    return byte < std::byte{16} || (byte << 4) == std::byte{0};
  };
  if (std::any_of(bitmask.bytes().begin(), bitmask.bytes().end(), lacks_marks)) {
    throw InputError(
        "`{}` does not give two positions in each group of four weights. It is damaged.",
        layer.name("meta"));
  }

  const BitLayout fields = bit_layout(layer);
  const Tensor kept = backend.staging(DType::kI8, {layer.rows, layer.columns / 2});
  retile<int8_t>(kept, code_tile(fields.bits), false,
                 ops::unpack(backend, tensors[kWords], fields, 16 * layer.rows).host());
  std::vector<int64_t> starts;
  for (int64_t row = 0; row <= layer.rows; ++row) starts.push_back(row * kept.columns());
  const Tensor codes = backend.empty(DType::kI8, {layer.rows, layer.columns});
  backend.sparse().expand(kept, bitmask, starts, codes);

  const Tensor scales = ops::gather_rows(backend, ops::transpose(backend, tensors[kScales]),
                                         scale_order(layer, false));
  return PackedWeight{ops::pack(backend, codes, fields, DType::kI32), fields, layer.columns,
                      params_from(layer, scales)};
}

}  // namespace

constexpr Format kMarlin24Format{.name = "marlin-24",
                                 .marker = ".scale_packed",
                                 .holds = holds,
                                 .measure = measure,
                                 .layout = layout,
                                 .store = store,
                                 .load = load,
                                 .divisible = false,
                                 .verify = load_whole};

std::string marlin24_incompatibility(const QuantizedLayer& layer) {
  if (!holds(layer.scheme()) || layer.encoding.inputs || layer.encoding.outputs ||
      layer.scattered) {
    return "marlin-24 holds only symmetric int4 or int8 weights, by channel or in groups of 128, "
           "with no quantized activations";
  }
  if (layer.rows == 0 || layer.rows % kTileRows != 0 || layer.columns % 32 != 0 ||
      !layer.scheme().divides(layer.columns)) {
    return "marlin-24 needs a multiple of 64 rows, and a number of columns that is a multiple of "
           "both 32 and the group size";
  }
  return "";
}

}  // namespace burnish
