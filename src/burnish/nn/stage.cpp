#include "nn/stage.h"

namespace burnish {
namespace {

// From the projections' outputs to the input of the output layer.
struct Attention {
  AttentionShape shape;
  int64_t block;
  std::shared_ptr<HeadPorts> ports;
  std::optional<Norm> query_norm;
  std::optional<Norm> key_norm;

  Tensor operator()(const Context& context, Flow& flow) const {
    const Engine& engine = context.engine;
    const Tensor queries =
        (*ports)[kQueries](engine, place(context, projection(flow, 0), query_norm));
    const Tensor keys = (*ports)[kKeys](engine, place(context, projection(flow, 1), key_norm));
    const Tensor values = (*ports)[kValues](engine, projection(flow, 2));

    std::vector<ops::AttentionSpan> spans;
    int64_t row = 0;
    for (const Segment& segment : context.batch.segments) {
      const int64_t end = row + std::ssize(segment.ids);
      KvCache::Entry visible{keys.slice_rows(row, end), values.slice_rows(row, end)};
      if (segment.cache != nullptr) {
        visible = segment.cache->extend(engine.untaped(), block, segment.position, visible);
      }
      spans.push_back({end - row, visible.keys, visible.values});
      row = end;
    }
    return ops::attention(engine, shape, queries, spans);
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
    if (norm) heads = (*norm)(context.engine, heads);
    const Tensor& rotation = context.batch.rotation;
    return rotation.defined() ? ops::rotate(context.engine, heads, rotation) : heads;
  }
};

Stage load_entry(Backend& backend, const Parameters& parameters, const NormSpec& norm,
                 const std::vector<LinearSpec>& projections) {
  std::vector<Linear> linears;
  for (const LinearSpec& spec : projections) linears.push_back(parameters.linear(backend, spec));
  return entry_stage(parameters.norm(backend, norm), linears);
}

}  // namespace

Stage entry_stage(Norm norm, std::vector<Linear> linears) {
  const auto shared = std::make_shared<Norm>(std::move(norm));
  const auto prepare = [shared](const Context& context, Flow& flow) {
    return (*shared)(context.engine, flow.settle(context.engine));
  };
  return {prepare, std::move(linears), shared};
}

std::vector<Stage> attention_stages(Backend& backend, const Parameters& parameters,
                                    const AttentionSpec& spec, int64_t block) {
  Attention attention{.shape = spec.shape,
                      .block = block,
                      .ports = std::make_shared<HeadPorts>(parameters.ports(backend, spec))};
  if (spec.query_norm) attention.query_norm = parameters.norm(backend, *spec.query_norm);
  if (spec.key_norm) attention.key_norm = parameters.norm(backend, *spec.key_norm);
  return {load_entry(backend, parameters, spec.norm, spec.projections),
          {attention, {parameters.linear(backend, spec.output)}, nullptr, attention.ports}};
}

std::vector<Stage> mlp_stages(Backend& backend, const Parameters& parameters, const MlpSpec& spec) {
  const auto gate = [activation = spec.activation](const Context& context, Flow& flow) {
    return ops::activate(context.engine, activation, flow.outputs[0],
                         flow.outputs.size() > 1 ? flow.outputs[1] : Tensor());
  };
  return {load_entry(backend, parameters, spec.norm, spec.projections),
          {gate, {parameters.linear(backend, spec.output)}}};
}

}  // namespace burnish
