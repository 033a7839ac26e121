#include "model/sublayers/experts.h"

#include "execution/collectives.h"
#include "model/layers/outline.h"

namespace burnish {
namespace {

// Declares an MLP that reads the tokens routed to `expert`, and leaves its output in the routing.
void outline_expert(Outline& outline, const MlpSpec& mlp, int64_t expert) {
  mlp.outline(outline);
  const std::span stages = std::span(outline.stages).last(2);
  for (StageOutline& stage : stages) {
    stage.spec.role = StageSpec::kExpert;
    stage.forward.expert = expert;
  }
  stages[0].forward.prepare = [expert](const BlockContext& context, SublayerState& state) {
    if (context.all_tokens) return state.input;
    return ops::gather_rows(context.compute, state.input, state.routing.experts[expert].tokens);
  };
  stages[1].forward.finish = [expert](const BlockContext& context, SublayerState& state) {
    Routing::Expert& own = state.routing.experts[expert];
    const Tensor output = state.take(1)[0];
    if (own.tokens.empty()) return;
    own.output =
        context.all_tokens ? ops::gather_rows(context.compute, output, own.tokens) : output;
  };
}

// Multiplies each row of `x` by the sigmoid of its gate. `gates` has one column.
Tensor gate_rows(ComputeContext compute, const Tensor& x, const Tensor& gates) {
  const Tensor broadcast =
      ops::linear(compute, gates, ops::ones(compute.backend, {x.columns(), 1}), {});
  return ops::activate(compute, Activation::kSigmoid, broadcast, x);
}

// The outputs that are left in `state` are those of the shared expert's gate and the shared expert.
Tensor combine_experts(const BlockContext& context, SublayerState& state) {
  const ComputeContext& compute = context.compute;
  Tensor routed = state.routing.mix(compute, state.input.columns());
  if (context.ranks != nullptr) all_reduce(compute.untaped(), *context.ranks, routed);
  if (state.outputs.empty()) return routed;
  const Tensor& last = state.outputs.back();
  return ops::add(compute, routed,
                  state.outputs.size() > 1 ? gate_rows(compute, last, state.outputs[0]) : last);
}

}  // namespace

void ExpertsSpec::outline(Outline& outline) const {
  if (!choice_bias.empty()) outline.add_tensor(choice_bias, {router.outputs});
  StageOutline& routing = outline.read_input({router});
  routing.spec.role = StageSpec::kRouter;
  routing.load = [this](Backend& backend, const Parameters& parameters, Stage& stage) {
    const Tensor bias =
        choice_bias.empty() ? Tensor() : parameters.tensor(backend, choice_bias).host();
    stage.finish = [this, bias](const BlockContext& /*context*/, SublayerState& state) {
      state.routing = Routing::choose(rule, state.take(1)[0], bias);
    };
  };
  if (shared_gate) outline.read_input({*shared_gate}).spec.role = StageSpec::kRouter;
  if (shared) shared->outline(outline);
  outline.stages.reserve(outline.stages.size() + 2 * experts.size());
  for (int64_t i = 0; i < std::ssize(experts); ++i) outline_expert(outline, experts[i], first + i);
  outline.sublayers.back().result = combine_experts;
}

SublayerCost ExpertsSpec::cost(int64_t length) const {
  SublayerCost total = shared ? shared->cost(length) : SublayerCost();
  if (experts.empty()) return total;  // There are more ranks than experts.
  const MlpSpec& mlp = experts[0];
  const SublayerCost expert = mlp.cost(length);
  const int64_t width = router.inputs;
  total.active_weights += rule.top_k * expert.active_weights;
  // Each token also has the router's logits and scores, and the outputs of its experts.
  total.activation_floats = std::max(total.activation_floats, expert.activation_floats) +
                            2 * router.outputs + rule.top_k * width;
  total.training_floats += 2 * router.outputs + rule.top_k * (expert.training_floats + 2 * width);
  // A tape keeps each expert's input and its inner activations.
  const int64_t inner = mlp.up_activation.kind == Activation::kIdentity ? 3 : 4;
  total.taped_expert_floats = rule.top_k * (inner * mlp.output.inputs + width);
  return total;
}

std::shared_ptr<SublayerKind> ExpertsSpec::shard(const Ranks& ranks) const {
  const Interval own = ranks.share_of(std::ssize(experts));
  auto result = std::make_shared<ExpertsSpec>(*this);
  result->experts = std::vector(experts.begin() + own.begin, experts.begin() + own.end);
  result->first = own.begin;
  if (shared) result->shared = *std::static_pointer_cast<MlpSpec>(shared->shard(ranks));
  return result;
}

// By default, vLLM splits every expert across the ranks.
void ExpertsSpec::add_vllm_splits(TensorParallelLayout& layout) const {
  if (shared) shared->add_vllm_splits(layout);
  for (const MlpSpec& expert : experts) expert.add_vllm_splits(layout);
}

}  // namespace burnish
