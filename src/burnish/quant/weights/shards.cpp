#include "quant/weights/shards.h"

#include <numeric>

#include "base/threads.h"
#include "ops/ops.h"

namespace burnish {
namespace {

using Box = std::array<Interval, 2>;  // A range of rows and a range of columns.

// 32 codes of any bit width fill a whole number of 32-bit words.
constexpr int64_t kWordUnit = 32;

// Views a tensor as a matrix of [first axis, all other axes], and a vector as one row.
std::array<int64_t, 2> as_matrix(const Shape& shape) {
  if (shape.size() == 1) return {1, shape[0]};
  return {shape[0], element_count({shape.begin() + 1, shape.end()})};
}

Interval widened(Interval interval, int64_t unit, int64_t limit) {
  return {interval.begin / unit * unit, std::min(round_up(interval.end, unit), limit)};
}

int64_t unit_of(int64_t part) { return std::lcm(kWordUnit, part < GroupShape::kAll ? part : 1); }

QuantizedLayer resized(QuantizedLayer layer, int64_t rows, int64_t columns) {
  layer.rows = rows;
  layer.columns = columns;
  return layer;
}

// Reads a rectangle of a tensor that is viewed as a matrix with `width` columns.
Tensor fetch_box(Backend& backend, const Checkpoint& checkpoint, const std::string& name,
                 int64_t width, const Box& box) {
  const auto first_element = [&](int64_t row) {
    return (box[0].begin + row) * width + box[1].begin;
  };
  const Shape shape = {box[0].size(), box[1].size()};
  if (shape[1] != width) return fetch_rows(backend, checkpoint, name, shape, first_element);
  return checkpoint.fetch(backend, name, first_element(0) * size_of(checkpoint.at(name).dtype),
                          shape);
}

// Loads a rectangle of a layer as a layer of its own. Its offset in each tensor is the size that
// the tensor would have for a layer that ends where the rectangle begins.
Weight load_box(Backend& backend, const Checkpoint& checkpoint, const QuantizedLayer& layer,
                const Box& box) {
  const Format& format = layer.format();
  const QuantizedLayer own = resized(layer, box[0].size(), box[1].size());
  const std::vector<LayerTensor> wholes = format.layout(layer);
  const std::vector<LayerTensor> parts = format.layout(own);
  const std::vector<LayerTensor> before = format.layout(resized(layer, box[0].begin, box[1].begin));
  // Only the axes that grow with the layer are cut.
  constexpr int64_t kMore = 1 << 24;  // This is at least the size of any group or block.
  const auto larger = format.layout(resized(layer, layer.rows + kMore, layer.columns + kMore));
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < parts.size(); ++i) {
    Box within;
    for (const int axis : {0, 1}) {
      const bool cut = as_matrix(larger[i].shape)[axis] != as_matrix(wholes[i].shape)[axis];
      const int64_t begin = cut ? as_matrix(before[i].shape)[axis] : 0;
      within[axis] = {begin, begin + as_matrix(parts[i].shape)[axis]};
    }
    tensors.push_back(
        fetch_box(backend, checkpoint, parts[i].name, as_matrix(wholes[i].shape)[1], within)
            .reshape(parts[i].shape));
  }
  return ops::upload(backend, format.load(backend, own, tensors));
}

// `columns` must start on a word boundary, and also on a group boundary unless there is a `g_idx`.
Weight select_columns(Backend& backend, Weight weight, Interval columns) {
  const auto keep = [&](Tensor& x, int64_t begin, int64_t end) {
    if (x.defined()) x = ops::copy(backend, x.slice_columns(begin, end));
  };
  auto* packed = std::get_if<PackedWeight>(&weight);
  if (packed == nullptr) {
    keep(std::get<Tensor>(weight), columns.begin, columns.end);
    return weight;
  }
  auto& [streams, fields, count, params] = *packed;
  keep(streams, fields.length(columns.begin, streams.dtype()),
       fields.length(columns.end, streams.dtype()));
  count = columns.size();
  // With a `g_idx`, any column may belong to any group, so all the scales are kept.
  keep(params.column_groups, columns.begin, columns.end);
  if (params.column_groups.defined()) return weight;
  const int64_t width = params.group_shape.columns;
  for (Tensor* x : {&params.scales, &params.zero_points})
    keep(*x, columns.begin / width, ceil_div(columns.end, width));
  return weight;
}

// Concatenates weights along their rows. Packed weights must have one row of scales per row.
Weight join_rows(Backend& backend, const std::vector<Weight>& weights) {
  if (weights.size() == 1) return weights[0];
  const auto join = [&](auto tensor_of) {
    const auto parts = map_to_vector<Tensor>(weights, tensor_of);
    return parts[0].defined() ? ops::join_rows(backend, parts) : Tensor();
  };
  if (std::holds_alternative<Tensor>(weights[0]))
    return join([](const Weight& x) { return std::get<Tensor>(x); });
  auto joined = std::get<PackedWeight>(weights[0]);
  joined.packed_codes =
      join([](const Weight& x) { return std::get<PackedWeight>(x).packed_codes; });
  for (const auto member : {&QuantParams::scales, &QuantParams::zero_points, &QuantParams::table}) {
    joined.params.*member =
        join([&](const Weight& x) { return std::get<PackedWeight>(x).params.*member; });
  }
  return joined;
}

Shard read_dense(Backend& backend, const Checkpoint& checkpoint, const StoredWeight& weight,
                 bool transposed, const Cut& cut) {
  const Interval columns = cut.columns.value_or(Interval{0, weight.shape[transposed ? 0 : 1]});
  std::vector<Weight> runs;
  for (const Interval rows :
       cut.rows.empty() ? Intervals{{0, weight.shape[transposed ? 1 : 0]}} : cut.rows) {
    const Tensor run = fetch_box(backend, checkpoint, weight.name, weight.columns(),
                                 transposed ? Box{columns, rows} : Box{rows, columns});
    runs.emplace_back(transposed ? ops::transpose(backend, run) : run);
  }
  return {join_rows(backend, runs), columns};
}

}  // namespace

Tensor fetch_rows(Backend& backend, const Checkpoint& checkpoint, const std::string& name,
                  const Shape& shape, const std::function<int64_t(int64_t)>& first_element) {
  const DType dtype = checkpoint.at(name).dtype;
  Tensor values = backend.staging(dtype, shape);
  parallel_for(shape[0], 64, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      checkpoint.read(name, first_element(i) * size_of(dtype), values.slice_rows(i, i + 1).bytes());
  });
  values = backend.upload(values);
  if (const auto index = is_float_type(dtype) ? backend.find_non_finite(values) : std::nullopt)
    checkpoint.reject_value(name, first_element(*index / shape[1]) + *index % shape[1]);
  return values;
}

Shard read_shard(Backend& backend, const StoredWeights& source, const StoredWeight& weight,
                 bool transposed, const Cut& cut) {
  if (!weight.layer) return read_dense(backend, source.checkpoint(), weight, transposed, cut);
  const QuantizedLayer& layer = *weight.layer;
  const GroupShape part = layer.scheme().group_shape();
  const Interval all = {0, layer.columns};
  const bool in_place = layer.format().divisible && layer.outliers + layer.outlier_rows == 0;
  if (cut.columns) {
    const int64_t unit = layer.scattered ? kWordUnit : unit_of(part.columns);
    const Interval columns = widened(*cut.columns, unit, layer.columns);
    return {
        in_place && !layer.scattered
            ? load_box(backend, source.checkpoint(), layer, {Interval{0, layer.rows}, columns})
            : select_columns(backend, source.read_rows(backend, weight, 0, layer.rows), columns),
        columns};
  }
  if (cut.rows.empty()) return {source.read_rows(backend, weight, 0, layer.rows), all};
  if (!in_place) {
    const Weight whole = source.read_rows(backend, weight, 0, layer.rows);
    return {select_rows(backend, whole, indices_in(cut.rows)), all};
  }
  std::vector<Weight> runs;
  for (const Interval rows : cut.rows) {
    const Interval read = widened(rows, unit_of(part.rows), layer.rows);
    runs.push_back(select_rows(backend, load_box(backend, source.checkpoint(), layer, {read, all}),
                               indices_in({{rows.begin - read.begin, rows.end - read.begin}})));
  }
  return {join_rows(backend, runs), all};
}

Weight select_rows(Backend& backend, const Weight& weight, std::span<const int32_t> rows) {
  if (const auto* dense = std::get_if<Tensor>(&weight))
    return ops::gather_rows(backend, *dense, rows);
  auto packed = std::get<PackedWeight>(weight);
  packed.packed_codes = ops::gather_rows(backend, packed.packed_codes, rows);
  QuantParams& params = packed.params;
  std::vector<int32_t> bands;
  for (const int32_t row : rows)
    bands.push_back(static_cast<int32_t>(row / params.group_shape.rows));
  params.group_shape.rows = 1;
  for (Tensor* x : {&params.scales, &params.zero_points, &params.table}) {
    if (x->defined()) *x = ops::gather_rows(backend, *x, bands);
  }
  return packed;
}

}  // namespace burnish
