#include "nn/stage.h"

namespace burnish {
namespace {

// From the projections' outputs to the input of the output layer.
struct Attention {
  AttentionShape shape;
  int64_t block;
  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;

  Tensor operator()(const Context& context, Flow& flow) const {
    Backend& backend = context.backend;
    const Tensor queries = place(context, projection(flow, 0), query_norm);
    const Tensor keys = place(context, projection(flow, 1), key_norm);
    const Tensor values = projection(flow, 2);

    std::vector<ops::AttentionSpan> spans;
    int64_t row = 0;
    for (const Segment& segment : context.batch.segments) {
      const int64_t end = row + std::ssize(segment.ids);
      KvCache::Entry visible{keys.slice_rows(row, end), values.slice_rows(row, end)};
      if (segment.cache != nullptr) {
        visible = segment.cache->extend(backend, block, segment.position, visible);
      }
      spans.push_back({end - row, visible.keys, visible.values});
      row = end;
    }
    return ops::attention(backend, shape, queries, spans);
  }

  // The queries, keys or values, whether they come apart or side by side.
  [[nodiscard]] Tensor projection(const Flow& flow, int part) const {
    if (flow.outputs.size() > 1) return flow.outputs[part];
    const auto start = [&](int index) {
      return index == 0 ? 0 : (shape.heads + (index - 1) * shape.kv_heads) * shape.head_dim;
    };
    return flow.outputs[0].slice_columns(start(part), start(part + 1));
  }

  static Tensor place(const Context& context, Tensor heads, const std::optional<Norm>& norm) {
    if (norm) heads = (*norm)(context.backend, heads);
    const Tensor& rotation = context.batch.rotation;
    return rotation.defined() ? ops::rotate(context.backend, heads, rotation) : heads;
  }
};

Stage entry_stage(Backend& backend, const Parameters& parameters, const NormSpec& norm_spec,
                  const std::vector<LinearSpec>& projections) {
  Stage stage{[norm = parameters.norm(backend, norm_spec)](const Context& context, Flow& flow) {
    return norm(context.backend, flow.settle(context.backend));
  }};
  for (const LinearSpec& spec : projections) {
    stage.linears.push_back(parameters.linear(backend, spec));
  }
  return stage;
}

}  // namespace

std::vector<Stage> attention_stages(Backend& backend, const Parameters& parameters,
                                    const AttentionSpec& spec, int64_t block) {
  Attention attention{.shape = spec.shape, .block = block};
  if (spec.query_norm) attention.query_norm = parameters.norm(backend, *spec.query_norm);
  if (spec.key_norm) attention.key_norm = parameters.norm(backend, *spec.key_norm);
  return {entry_stage(backend, parameters, spec.norm, spec.projections),
          {attention, {parameters.linear(backend, spec.output)}}};
}

std::vector<Stage> mlp_stages(Backend& backend, const Parameters& parameters, const MlpSpec& spec) {
  const auto gate = [activation = spec.activation](const Context& context, Flow& flow) {
    return ops::activate(context.backend, activation, flow.outputs[0],
                         flow.outputs.size() > 1 ? flow.outputs[1] : Tensor());
  };
  return {entry_stage(backend, parameters, spec.norm, spec.projections),
          {gate, {parameters.linear(backend, spec.output)}}};
}

}  // namespace burnish
