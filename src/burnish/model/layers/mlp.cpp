// One MLP, a mixture of them, and a projector.

#include "execution/collectives.h"
#include "model/layers/stage.h"

namespace burnish {
namespace {

// Two stages, which leave its output in the routing.
std::vector<Stage> load_expert(Backend& backend, const Parameters& parameters, const MlpSpec& spec,
                               int64_t expert) {
  std::vector<Stage> stages = load_mlp(backend, parameters, spec).stages;
  stages[0].expert = stages[1].expert = expert;
  stages[0].prepare = [expert](const BlockContext& context, Flow& flow) {
    if (context.all_tokens) return flow.input;
    return ops::gather_rows(context.compute, flow.input, flow.routing.experts[expert].tokens);
  };
  stages[1].finish = [expert](const BlockContext& context, Flow& flow) {
    Routing::Expert& own = flow.routing.experts[expert];
    const Tensor output = flow.take(1)[0];
    if (own.tokens.empty()) return;
    own.output =
        context.all_tokens ? ops::gather_rows(context.compute, output, own.tokens) : output;
  };
  return stages;
}

// `gates` has one column.
Tensor gate_rows(ComputeContext compute, const Tensor& x, const Tensor& gates) {
  const Tensor across =
      ops::linear(compute, gates, ops::ones(compute.backend, {x.columns(), 1}), {});
  return ops::activate(compute, Activation::kSigmoid, across, x);
}

}  // namespace

Half load_mlp(Backend& backend, const Parameters& parameters, const MlpSpec& spec) {
  const auto gate = [spec](const BlockContext& context, Flow& flow) {
    const ComputeContext& compute = context.compute;
    const std::vector<Tensor> outputs = flow.take(spec.projections.size());
    Tensor up = spec.up ? pick(compute, outputs, *spec.up) : Tensor();
    if (spec.up_activation.kind != Activation::kIdentity)
      up = ops::activate(compute, spec.up_activation, up, {});
    return ops::activate(compute, spec.activation, pick(compute, outputs, spec.gate), up);
  };
  return {{{.linears = parameters.linears(backend, spec.projections)},
           {gate, {parameters.linear(backend, spec.output)}}}};
}

Half load_projector(Backend& backend, const Parameters& parameters, const ProjectorSpec& spec) {
  const auto activate = [activation = spec.activation](const BlockContext& context, Flow& flow) {
    return ops::activate(context.compute, activation, flow.take(1)[0], {});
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
  const auto choose = [rule = spec.rule, bias](const BlockContext& /*context*/, Flow& flow) {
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
  half.result = [ranks = parameters.ranks()](const BlockContext& context, Flow& flow) {
    const ComputeContext& compute = context.compute;
    Tensor mixed = flow.routing.mix(compute, flow.input.columns());
    if (ranks != nullptr) sum_over(compute.untaped(), *ranks, mixed);
    if (flow.outputs.empty()) return mixed;
    const Tensor& last = flow.outputs.back();
    return ops::add(compute, mixed,
                    flow.outputs.size() > 1 ? gate_rows(compute, last, flow.outputs[0]) : last);
  };
  return half;
}

}  // namespace burnish
