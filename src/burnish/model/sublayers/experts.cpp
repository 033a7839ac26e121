#include "model/sublayers/experts.h"

#include "execution/collectives.h"
#include "model/layers/outline.h"

namespace burnish {
namespace {

// What the stages of one loaded sublayer share. The router's stage loads it.
struct SharedWeights {
  Tensor output_scales;
  std::optional<Norm> shared_output;
  std::optional<Norm> routed_output;
};
using Weights = std::shared_ptr<SharedWeights>;

// Returns each token's experts in a hash table, or nothing if the table is empty.
std::vector<int32_t> look_up_experts(const std::vector<int64_t>& table, int64_t top_k,
                                     const Batch& batch) {
  std::vector<int32_t> experts;
  for (const int32_t id : table.empty() ? std::vector<int32_t>() : batch.ids())
    experts.insert(experts.end(), table.begin() + id * top_k, table.begin() + (id + 1) * top_k);
  return experts;
}

void outline_router(Outline& outline, const ExpertsSpec& spec, const Weights& weights) {
  const auto& norms = spec.branch_norms;
  for (const std::string& name : {spec.choice_bias, spec.output_scales}) {
    if (!name.empty()) outline.add_tensor(name, {spec.router.outputs});
  }
  if (spec.hash_table) outline.integer_tensors.push_back(*spec.hash_table);
  if (norms) {
    outline.add_tensor(norms->router_gain, {spec.router.inputs});
    outline.norms.insert(outline.norms.end(), {norms->shared_output, norms->routed_output});
  }
  StageOutline& declared =
      norms ? outline.add_stage({spec.router}) : outline.read_input({spec.router});
  declared.spec.role = StageSpec::kRouter;
  declared.load = [&spec, &norms, weights](Backend& backend, const Parameters& parameters,
                                           Stage& stage) {
    const auto load = [&](const std::string& name) {
      return name.empty() ? Tensor() : parameters.tensor(backend, name);
    };
    weights->output_scales = load(spec.output_scales);
    std::vector<int64_t> table;
    if (spec.hash_table)
      table = parameters.integers(spec.hash_table->name, {0, spec.router.outputs});
    stage.finish = [&rule = spec.rule, table = std::move(table),
                    bias = load(spec.choice_bias).host()](const BlockContext& context,
                                                          SublayerState& state) {
      Tensor logits = state.take(1)[0];
      if (rule.logit_cap > 0)
        logits = ops::activate(context.compute, {Activation::kSoftCap, rule.logit_cap}, logits, {});
      state.routing =
          Routing::choose(rule, logits, bias, look_up_experts(table, rule.top_k, context.batch));
    };
    if (!norms) return;
    weights->shared_output = parameters.norm(backend, norms->shared_output);
    weights->routed_output = parameters.norm(backend, norms->routed_output);
    stage.prepare = [gain = load(norms->router_gain), epsilon = norms->routed_input.epsilon](
                        const BlockContext& context, SublayerState& state) {
      const Tensor x =
          ops::normalize(context.compute, NormKind::kRms, epsilon, state.input, gain, {});
      return ops::scale(context.compute, x, 1 / std::sqrt(static_cast<float>(x.columns())));
    };
  };
}

// Weights an expert's input. Its first layers have no biases, so their outputs are weighted
// instead, and all the experts still read one input.
ForwardStep with_weighted_input(const ForwardStep& activate, size_t projections, int64_t expert) {
  return [=](const BlockContext& context, SublayerState& state) {
    Tensor logits = state.routing.logits.slice_columns(expert, expert + 1);
    if (!context.all_tokens)
      logits = ops::gather_rows(context.compute, logits, state.routing.experts[expert].tokens);
    for (Tensor& output : std::span(state.outputs).last(projections))
      output = ops::gate_runs(context.compute, Activation::kSigmoid, logits, output);
    return activate(context, state);
  };
}

// Declares an MLP that reads the tokens routed to `expert`, and leaves its output in the routing.
void outline_expert(Outline& outline, const ExpertsSpec& spec, int64_t expert,
                    const Weights& weights) {
  const MlpSpec& mlp = spec.experts[expert - spec.first];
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
  Stage& last = stages[1].forward;
  if (spec.rule.weights_inputs)
    last.prepare = with_weighted_input(last.prepare, mlp.projections.size(), expert);
  last.finish = [expert, weights](const BlockContext& context, SublayerState& state) {
    Routing::Expert& own = state.routing.experts[expert];
    const Tensor output = state.take(1)[0];
    if (own.tokens.empty()) return;
    own.output =
        context.all_tokens ? ops::gather_rows(context.compute, output, own.tokens) : output;
    if (const Tensor& scales = weights->output_scales; scales.defined())
      own.output = ops::multiply_by_scalar(context.compute, own.output,
                                           scales.slice_columns(expert, expert + 1));
  };
}

Tensor mix_experts(const BlockContext& context, SublayerState& state) {
  Tensor routed = state.routing.mix(context.compute, state.input.columns());
  if (context.ranks != nullptr) all_reduce(context.compute.untaped(), *context.ranks, routed);
  return routed;
}

// The outputs that are left in `state` are those of the shared expert's gate and the shared expert.
Tensor add_shared_expert(ComputeContext compute, const SharedWeights& weights,
                         const SublayerState& state, Tensor routed) {
  if (state.outputs.empty()) return routed;
  Tensor shared = state.outputs.back();
  if (state.outputs.size() > 1)
    shared = ops::gate_runs(compute, Activation::kSigmoid, state.outputs[0], shared);
  if (weights.shared_output) shared = (*weights.shared_output)(compute, shared);
  if (weights.routed_output) routed = (*weights.routed_output)(compute, routed);
  return ops::add(compute, routed, shared);
}

}  // namespace

void ExpertsSpec::outline(Outline& outline) const {
  const auto weights = std::make_shared<SharedWeights>();
  outline_router(outline, *this, weights);
  if (branch_norms) outline.switch_input(branch_norms->shared_input);
  if (shared_gate) outline.read_input({*shared_gate}).spec.role = StageSpec::kRouter;
  if (shared) shared->outline(outline);
  if (branch_norms) outline.switch_input(branch_norms->routed_input);
  if (latent) {
    outline.read_input({latent->down}).forward.finish =
        [](const BlockContext&, SublayerState& state) { state.input = state.take(1)[0]; };
    outline.switch_input(std::nullopt);
  }
  outline.stages.reserve(outline.stages.size() + 2 * experts.size() + 1);
  for (int64_t i = 0; i < std::ssize(experts); ++i)
    outline_expert(outline, *this, first + i, weights);
  if (latent) outline.write_output(latent->up).forward.prepare = mix_experts;
  outline.sublayers.back().result = [this, weights](const BlockContext& context,
                                                    SublayerState& state) {
    const Tensor routed = latent ? state.take(1)[0] : mix_experts(context, state);
    return add_shared_expert(context.compute, *weights, state, routed);
  };
}

SublayerCost ExpertsSpec::cost(int64_t length) const {
  SublayerCost total = shared ? shared->cost(length) : SublayerCost();
  if (latent) total.active_weights += weight_count({latent->down, latent->up});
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
