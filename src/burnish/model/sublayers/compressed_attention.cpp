#include "model/sublayers/compressed_attention.h"

#include <numeric>

namespace burnish {
namespace {

// Computes the input of the output layer from the other layers' outputs.
class CompressedAttention {
 public:
  CompressedAttention(Backend& backend, const Parameters& parameters,
                      const CompressedAttentionSpec& spec)
      : spec_(spec),
        head_norm_(parameters.norm(
            backend, NormSpec{"", NormKind::kRms, spec.shape.head_dim, spec.key_norm.epsilon})),
        key_norm_(parameters.norm(backend, spec.key_norm)),
        sinks_(parameters.tensor(backend, spec.sinks)) {
    if (spec.pooling) pooling_.emplace(backend, parameters, *spec.pooling);
    LinearSpec group = spec.output_down;
    const int64_t count = spec.query_up.outputs / group.inputs;
    for (int64_t i = 0; i < count; ++i) {
      group.cut.rows = {Interval{i, i + 1}.times(group.outputs / count)};
      groups_.push_back(parameters.linear(backend, group));
    }
  }

  // The outputs are those of `query_down`, `keys`, any `pooling_layers` and `query_up`.
  Tensor operator()(const BlockContext& context, SublayerState& state) const {
    const ComputeContext& compute = context.compute;
    const std::vector<Tensor> outputs = state.take(state.outputs.size());
    const Tensor queries = spec_.rotary(context, head_norm_(compute, outputs.back()));
    const Tensor keys = spec_.rotary(context, key_norm_(compute, outputs[1]));
    const std::vector<Tensor> pooled =
        pooling_ ? (*pooling_)(context, outputs[2], outputs[3]) : std::vector<Tensor>();
    std::vector<ops::AttentionSpan> spans;
    size_t index = 0;
    for (const auto& [segment, rows] : context.batch.segment_rows()) {
      Tensor own = keys.slice_rows(rows.begin, rows.end);
      if (segment.cache != nullptr)
        own = segment.cache->extend(compute.untaped(), spec_.keys.name, segment.position, own);
      const int64_t step = pooling_ ? compute.backend.sizes().attention_rows : rows.size();
      for (int64_t row = rows.begin; row < rows.end; row += step) {
        const Interval tile = {row, std::min(row + step, rows.end)};
        const Interval positions = tile.plus(segment.position - rows.begin);
        spans.push_back(
            pooling_ ? span_of(compute, positions, own, pooled[index], state.chosen_keys, row)
                     : ops::AttentionSpan{tile.size(), own, own});
      }
      ++index;
    }
    AttentionShape shape = spec_.shape;
    if (pooling_) shape.window = 0;  // The spans apply it.
    // The values carry their positions' rotations, and this makes those relative to the query.
    const Tensor result = ops::rotate(
        compute, spec_.rotary.shape, ops::attention(compute, shape, queries, spans, sinks_),
        ops::inverse_rotation(compute.backend, spec_.rotary.own(context.batch.rotation)));
    std::vector<Tensor> parts;
    for (const Linear& group : groups_) {
      const auto [begin, end] =
          Interval{std::ssize(parts), std::ssize(parts) + 1}.times(spec_.output_down.inputs);
      parts.push_back(group(compute, result.slice_columns(begin, end)));
    }
    return ops::join_columns(compute, parts);
  }

 private:
  // Makes the span of the queries at `positions`, of which the first is the batch's `row`. Its keys
  // are the pooled ones and then the recent ones, and each query lists those that it sees.
  [[nodiscard]] ops::AttentionSpan span_of(ComputeContext compute, Interval positions,
                                           const Tensor& keys, const Tensor& pooled,
                                           const Tensor& chosen, int64_t row) const {
    const int64_t window = std::min(spec_.shape.window, positions.end);
    const int64_t first_key = std::max<int64_t>(positions.begin + 1 - window, 0);
    const int64_t rate = spec_.pooling->rate;
    const int64_t count = positions.end / rate;
    Tensor all = keys.slice_rows(first_key, positions.end);
    if (count > 0) all = ops::join_rows(compute, {pooled.slice_rows(0, count), all});
    const int64_t most = spec_.indexer ? std::min(count, spec_.choice.count) : count;
    const Tensor indices(DType::kF32, {positions.size(), most + window});
    for (int64_t i = 0; i < indices.rows(); ++i) {
      const int64_t position = positions.begin + i;
      auto* out = indices.row<float>(i);
      // An index may be repeated, so the window's first key fills the places that are left.
      for (int64_t j = 0; j < indices.columns(); ++j) {
        const int64_t key = std::max({position - j, position + 1 - window, int64_t{0}});
        out[j] = static_cast<float>(count + key - first_key);
      }
      if (spec_.indexer && position >= spec_.choice.keys()) {
        std::copy_n(chosen.row<float>(row + i), most, out + window);
      } else {
        std::iota(out + window, out + window + (position + 1) / rate, 0.0F);
      }
    }
    return {positions.size(), all, all, false, {indices}};
  }

  const CompressedAttentionSpec& spec_;
  Norm head_norm_;
  Norm key_norm_;
  Tensor sinks_;
  std::optional<KeyPooling> pooling_;
  std::vector<Linear> groups_;
};

}  // namespace

void CompressedAttentionSpec::outline(Outline& outline) const {
  outline.read_input({query_down, keys});
  if (pooling) {
    outline.read_input(pooling_layers);
    pooling->outline(outline);
  }
  if (indexer) {
    indexer->outline(outline, choice, query_norm, 0);
    outline.read_same_norm(query_up);
  } else {
    outline.read_norm(query_norm, query_up, 0);
  }
  outline.norms.push_back(key_norm);
  outline.add_tensor(sinks, {shape.heads});
  outline.write_output(output).load = [this](Backend& backend, const Parameters& parameters,
                                             Stage& stage) {
    stage.prepare = CompressedAttention(backend, parameters, *this);
  };
}

SublayerCost CompressedAttentionSpec::cost(int64_t length) const {
  const auto visible = [&](int64_t tokens) {
    return shape.head_dim *
           (std::min(tokens, shape.window) + (pooling ? tokens / pooling->rate : 0));
  };
  return {.active_weights = weight_count({query_down, query_up, keys, output_down, output}) +
                            weight_count(pooling_layers) + (indexer ? indexer->weights() : 0),
          .prefill_keys = shape.heads * visible(length / 2),
          .decode_keys = visible(length),
          .cache_floats = 2 * length * shape.head_dim,
          .activation_floats = 4 * query_up.outputs,
          .training_floats = 5 * query_up.outputs};
}

void CompressedAttentionSpec::add_vllm_splits(TensorParallelLayout& layout) const {
  layout.add({query_up}, output);
  layout.heads.emplace(shape.heads, shape.kv_heads);
  layout.widths.insert(query_up.outputs / output_down.inputs);
}

}  // namespace burnish
