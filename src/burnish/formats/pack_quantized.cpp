// compressed-tensors' `pack-quantized`: integer codes as bit streams along each row, in the layout
// of its release 0.18, where 3, 5, 6 and 7 bits cross word boundaries.

#include "base/error.h"
#include "formats/format.h"
#include "ops/ops.h"

namespace burnish {
namespace {

enum Index { kWords, kScales, kShape, kZeroPoints };

// Zero points are packed too, but down each column, and not when there is only one.
bool packs_zero_points(const Scheme& scheme) { return scheme.strategy != Strategy::kTensor; }

std::vector<TensorInfo> layout(const QuantizedLayer& layer, DType scale_dtype) {
  const IntGrid grid = layer.scheme.grid;
  const Shape parts = layer.scheme.parts(layer.rows, layer.columns);
  const std::string prefix = layer.module + ".weight_";
  std::vector<TensorInfo> tensors = {
      {prefix + "packed", DType::kI32, {layer.rows, packed_words(layer.columns, grid.bits)}},
      {prefix + "scale", scale_dtype,
       layer.scheme.strategy == Strategy::kTensor ? Shape{1} : parts},
      {prefix + "shape", DType::kI64, {2}},
  };
  if (grid.symmetric) return tensors;
  if (packs_zero_points(layer.scheme)) {
    tensors.push_back(
        {prefix + "zero_point", DType::kI32, {packed_words(layer.rows, grid.bits), parts[1]}});
  } else {
    tensors.push_back({prefix + "zero_point", DType::kI8, {1}});
  }
  return tensors;
}

std::vector<Tensor> store(Backend& backend, const QuantizedLayer& layer,
                          const PackedWeight& weight) {
  const auto& [grid, scales, zero_points] = weight.placements;
  const Tensor shape(DType::kI64, {2});
  shape.row<int64_t>(0)[0] = layer.rows;
  shape.row<int64_t>(0)[1] = layer.columns;
  std::vector<Tensor> tensors = {weight.words, scales, shape};
  if (grid.symmetric) return tensors;
  if (packs_zero_points(layer.scheme)) {
    const Tensor streams = ops::pack(backend, ops::transpose(backend, zero_points), grid.bits);
    tensors.push_back(ops::transpose(backend, streams));
  } else {
    tensors.push_back(zero_points);
  }
  return tensors;
}

Weight load(Backend& backend, const QuantizedLayer& layer, const std::vector<Tensor>& tensors) {
  const Shape stated(tensors[kShape].row<int64_t>(0), tensors[kShape].row<int64_t>(0) + 2);
  if (stated != Shape{layer.rows, layer.columns}) {
    throw InputError("`{}.weight_shape` is {}, but the config implies [{}, {}].", layer.module,
                     to_string(stated), layer.rows, layer.columns);
  }
  const IntGrid grid = layer.scheme.grid;
  Placements placements{
      .grid = grid,
      .scales = tensors[kScales].reshape(layer.scheme.parts(layer.rows, layer.columns))};
  if (!grid.symmetric && packs_zero_points(layer.scheme)) {
    const Tensor streams = ops::transpose(backend, tensors[kZeroPoints]);
    placements.zero_points =
        ops::transpose(backend, ops::unpack(backend, streams, grid.bits, layer.rows));
  } else if (!grid.symmetric) {
    placements.zero_points = tensors[kZeroPoints].reshape({1, 1});
  }
  return PackedWeight{tensors[kWords], layer.columns, placements};
}

}  // namespace

const Format& pack_quantized_format() {
  static constexpr Format kFormat{"pack-quantized", layout, store, load};
  return kFormat;
}

}  // namespace burnish
