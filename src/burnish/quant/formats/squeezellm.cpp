// Reads SqueezeLLM checkpoints. Each row has a lookup table from codes to values. Outliers may be
// stored separately, as a sparse matrix and a few whole rows. A layer with outliers is loaded as a
// dense matrix.

#include "base/error.h"
#include "io/unsupported.h"
#include "ops/ops.h"
#include "quant/configs/dialect.h"
#include "quant/formats/layer_parts.h"
#include "quant/weights/slabs.h"

namespace burnish {
namespace {

enum Index { kWords, kTable, kRowStarts, kColumns, kValues };

BitLayout fields_of(const QuantizedLayer& layer) { return {layer.scheme().grid.bits}; }

bool holds(const Scheme& /*scheme*/) { return false; }

void measure(const TensorStore& store, QuantizedLayer& layer) {
  const Shape& words = require_axes(store, layer.name("qweight"), 2);
  layer.rows = words[1];
  layer.columns = words[0] * 32 / fields_of(layer).bits;
  layer.dtype = require_weight_type(store, layer.name("lookup_table"));
  const auto length = [&](const char* suffix) {
    const TensorInfo* tensor = store.find(layer.name(suffix));
    return tensor != nullptr ? element_count(tensor->shape) : 0;
  };
  layer.outliers = length("vals");
  layer.outlier_rows = length("full_row_indices");
}

std::vector<LayerTensor> layout(const QuantizedLayer& layer) {
  const BitLayout fields = fields_of(layer);
  std::vector<LayerTensor> tensors = {
      {{layer.name("qweight"),
        DType::kI32,
        {fields.length(layer.columns, DType::kI32), layer.rows}},
       TensorRole::kCodes},
      {{layer.name("lookup_table"), layer.dtype, {layer.rows, 1 << fields.bits}}}};
  if (layer.outliers > 0) {
    tensors.push_back({{layer.name("rows"), DType::kI32, {layer.rows + 1}}});
    tensors.push_back({{layer.name("cols"), DType::kI32, {layer.outliers}}});
    tensors.push_back({{layer.name("vals"), DType::kF32, {layer.outliers}}});
  }
  if (layer.outlier_rows > 0) {
    tensors.push_back(
        {{layer.name("full_rows"), DType::kF32, {layer.columns, layer.outlier_rows}}});
    tensors.push_back({{layer.name("full_row_indices"), DType::kI32, {layer.outlier_rows}}});
  }
  return tensors;
}

int64_t index_at(const QuantizedLayer& layer, const char* suffix, const Tensor& indices, int64_t i,
                 int64_t min, int64_t max) {
  const int64_t index = indices.row<int32_t>(0)[i];
  if (index >= min && index <= max) return index;
  throw InputError("`{}` holds {} at [{}]; expected {} to {}. It is damaged.", layer.name(suffix),
                   index, i, min, max);
}

void add_sparse(const QuantizedLayer& layer, const std::vector<Tensor>& tensors,
                const Tensor& out) {
  const Tensor& values = tensors[kValues];
  int64_t next = index_at(layer, "rows", tensors[kRowStarts], 0, 0, 0);
  for (int64_t row = 0; row < layer.rows; ++row) {
    const int64_t end = index_at(layer, "rows", tensors[kRowStarts], row + 1, next, layer.outliers);
    for (; next < end; ++next) {
      const int64_t column = index_at(layer, "cols", tensors[kColumns], next, 0, layer.columns - 1);
      out.row<float>(row)[column] += load_float(values.dtype(), values.row(0), next);
    }
  }
}

void add_whole_rows(const QuantizedLayer& layer, const Tensor& values, const Tensor& indices,
                    const Tensor& out) {
  for (int64_t i = 0; i < layer.outlier_rows; ++i) {
    auto* row = out.row<float>(index_at(layer, "full_row_indices", indices, i, 0, layer.rows - 1));
    for (int64_t column = 0; column < layer.columns; ++column) {
      row[column] += load_float(values.dtype(), values.row(column), i);
    }
  }
}

Weight load(Backend& backend, const QuantizedLayer& layer, const std::vector<Tensor>& stored) {
  PackedWeight packed{ops::transpose(backend, stored[kWords]),
                      fields_of(layer),
                      layer.columns,
                      {.grid = layer.scheme().grid,
                       .group_shape = {1},
                       .table = ops::to_float(backend, stored[kTable])}};
  if (layer.outliers + layer.outlier_rows == 0) return packed;
  std::vector<Tensor> tensors = stored;
  for (Tensor& tensor : std::span(tensors).subspan(kRowStarts)) tensor = tensor.host();
  Tensor out = ops::to_float(backend, packed).host();
  if (layer.outliers > 0) add_sparse(layer, tensors, out);
  if (layer.outlier_rows > 0) add_whole_rows(layer, tensors.end()[-2], tensors.back(), out);
  return out;
}

constexpr Format kFormat{.name = "SqueezeLLM",
                         .marker = ".qweight",
                         .holds = holds,
                         .measure = measure,
                         .layout = layout,
                         .load = load,
                         .verify = load_whole};

QuantizationConfig read(const Json& section) {
  const Grid grid{static_cast<int>(section["wbits"].integer(1, 64))};
  if (grid.bits != 3 && grid.bits != 4) reject_unsupported(section["wbits"], "3 or 4 bits");
  return QuantizationConfig::uniform({{grid, Strategy::kRow}, {}, &kFormat});
}

}  // namespace

constexpr Dialect kSqueezeLlmDialect{"squeezellm", "quant_config.json", "wbits", read};

}  // namespace burnish
