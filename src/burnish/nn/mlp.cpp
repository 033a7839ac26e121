// One MLP, a mixture of them, and a projector.

#include "nn/stage.h"
#include "ranks/tensors.h"

namespace burnish {
namespace {

// Two stages, which leave its output in the routing.
std::vector<Stage> load_expert(Backend& backend, const Parameters& parameters, const MlpSpec& spec,
                               int64_t expert) {
  std::vector<Stage> stages = load_mlp(backend, parameters, spec).stages;
  stages[0].expert = stages[1].expert = expert;
  stages[0].prepare = [expert](const Context& context, Flow& flow) {
    if (context.all_tokens) return flow.input;
    return ops::gather_rows(context.engine, flow.input, flow.routing.experts[expert].tokens);
  };
  stages[1].finish = [expert](const Context& context, Flow& flow) {
    Routing::Expert& own = flow.routing.experts[expert];
    const Tensor output = flow.take(1)[0];
    if (own.tokens.empty()) return;
    own.output = context.all_tokens ? ops::gather_rows(context.engine, output, own.tokens) : output;
  };
  return stages;
}

// `gates` has one column.
Tensor gate_rows(Engine engine, const Tensor& x, const Tensor& gates) {
  const Tensor across = ops::linear(engine, gates, ops::ones(engine.backend, {x.columns(), 1}), {});
  return ops::activate(engine, Activation::kSigmoid, across, x);
}

}  // namespace

Half load_mlp(Backend& backend, const Parameters& parameters, const MlpSpec& spec) {
  const auto gate = [spec](const Context& context, Flow& flow) {
    const Engine& engine = context.engine;
    const std::vector<Tensor> outputs = flow.take(spec.projections.size());
    Tensor up = spec.up ? pick(engine, outputs, *spec.up) : Tensor();
    if (spec.up_activation.kind != Activation::kIdentity)
      up = ops::activate(engine, spec.up_activation, up, {});
    return ops::activate(engine, spec.activation, pick(engine, outputs, spec.gate), up);
  };
  return {{{.linears = parameters.linears(backend, spec.projections)},
           {gate, {parameters.linear(backend, spec.output)}}}};
}

Half load_projector(Backend& backend, const Parameters& parameters, const ProjectorSpec& spec) {
  const auto activate = [activation = spec.activation](const Context& context, Flow& flow) {
    return ops::activate(context.engine, activation, flow.take(1)[0], {});
  };
  Half half;
  for (const LinearSpec& layer : spec.layers)
    half.stages.push_back({activate, {parameters.linear(backend, layer)}});
  half.stages[0].prepare = nullptr;
  return half;
}

Half load_experts(Backend& backend, const Parameters& parameters, const ExpertsSpec& spec,
                  const std::optional<MlpSpec>& shared) {
  const Tensor bias =
      spec.choice_bias.empty() ? Tensor() : parameters.tensor(backend, spec.choice_bias).host();
  const auto choose = [rule = spec.rule, bias](const Context& /*context*/, Flow& flow) {
    flow.routing = Routing::choose(rule, flow.take(1)[0], bias);
  };
  Half half{{{.linears = {parameters.linear(backend, spec.router)}, .finish = choose}}};
  const auto append = [&](std::vector<Stage> stages) {
    for (Stage& stage : stages) half.stages.push_back(std::move(stage));
  };
  if (spec.shared_gate) append({{.linears = {parameters.linear(backend, *spec.shared_gate)}}});
  if (shared) append(load_mlp(backend, parameters, *shared).stages);
  for (int64_t i = 0; i < std::ssize(spec.experts); ++i)
    append(load_expert(backend, parameters, spec.experts[i], spec.first + i));

  // What is left of the outputs is the shared MLP's gate and its own.
  half.result = [ranks = parameters.ranks()](const Context& context, Flow& flow) {
    const Engine& engine = context.engine;
    Tensor mixed = flow.routing.mix(engine, flow.input.columns());
    if (ranks != nullptr) sum_over(engine.untaped(), *ranks, mixed);
    if (flow.outputs.empty()) return mixed;
    const Tensor& last = flow.outputs.back();
    return ops::add(engine, mixed,
                    flow.outputs.size() > 1 ? gate_rows(engine, last, flow.outputs[0]) : last);
  };
  return half;
}

}  // namespace burnish
