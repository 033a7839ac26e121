#include "pipeline/steps/quantize_step.h"

#include "base/error.h"
#include "model/families/mtp.h"

namespace burnish {
namespace {

// A method of llm-compressor's calibrates on exactly the samples that were given.
bool takes_synthetic_samples(const QuantizationPlan& plan) {
  return std::ranges::any_of(plan.sets, [](const Plan::Set& set) {
    return set.needs_data() && set.method->algorithm->is_own();
  });
}

std::vector<std::string> edit_names(const QuantizationPlan& plan) {
  std::vector<std::string> names;
  for (const QuantizationPlan::Edit& edit : plan.edits) {
    const auto* smoothing = std::get_if<SmoothingEdit>(&edit);
    if (smoothing == nullptr) {
      names.push_back(std::get<RotationEdit>(edit).name);
    } else if (smoothing->smoother != &kEqualizer) {  // The equalizer is part of its method.
      names.emplace_back(smoothing->smoother->name);
    }
  }
  return names;
}

// llm-compressor's methods give its results only on all tokens. A static activation scale needs
// them too, since an expert may get no token at all.
bool suits_routed_tokens(const QuantizationPlan& plan) {
  return plan.any_algorithm(&Algorithm::uses_reference) &&
         std::ranges::all_of(plan.sets, [](const Plan::Set& set) {
           if (!set.method) return true;
           return !set.encoding().has_scale(Side::kInput) &&
                  !set.encoding().has_scale(Side::kOutput) &&
                  (!set.needs_data() || set.method->algorithm->is_own());
         });
}

}  // namespace

std::optional<Source> QuantizeStep::with_mtp(const Source& source) const {
  return recipe_.quantizes_mtp ? std::optional(with_mtp_block(source)) : std::nullopt;
}

StepSummary QuantizeStep::plan_recipe(const Recipe& recipe, const StepInput& input, Log& log) {
  blocks_.reset();
  const std::optional<Source> extended = with_mtp(input.source);
  const Source& source = extended ? *extended : input.source;
  plan_ = plan_quantization(recipe, source, log);
  const bool precedes_pruning = input.index < request().recipe.steps.size();
  if (precedes_pruning && has_online_use(plan_.transform_config)) {
    throw InputError(
        "{} rotates the model as it runs, and this version cannot prune or train such a model.",
        plan_.rotations().back()->place);
  }
  StepSummary summary{.output = &plan_,
                      .data = {.calibrates = plan_.calibrates(),
                               .images = plan_.calibrates_tower,
                               .pads_narrow_text = takes_synthetic_samples(plan_)},
                      .methods = edit_names(plan_),
                      .selectors = plan_.selectors,
                      .recipe = plan_.recipe,
                      .smooths = plan_.last_smoothing() != nullptr,
                      .suits_routed_tokens = suits_routed_tokens(plan_)};
  for (Plan::Set& set : plan_.sets) {
    for (Plan::Layer& layer : set.layers) layer.pruned = input.pruned.contains(layer.name);
    if (set.method && set.method->fits_outputs())
      summary.data.widest_solved =
          std::max(summary.data.widest_solved, set.layers[0].target.columns);
  }
  describe_schemes(recipe, plan_, summary);
  if (plan_.runs_blocks()) blocks_.emplace(plan_, source.model->spec(), request().options.seed);
  return summary;
}

StepEstimate QuantizeStep::estimate(const EstimateInput& input) const {
  return estimate_with(input, std::nullopt);
}

StepEstimate QuantizeStep::estimate_with(const EstimateInput& input,
                                         const std::optional<StepEstimate>& listener) const {
  for (const RotationEdit* rotation : plan_.rotations())
    input.context.memory.set_aside(rotation->bytes);
  if (!blocks_ && !listener) return {};
  const Model& model = *request().source.model;
  const WorkSizes sizes = input.context.backend.sizes();
  StepEstimate step;
  if (blocks_) {
    const std::optional<Source> extended = with_mtp(request().source);
    const Model& blocks = extended ? *extended->model : model;
    step = {blocks_->cost(blocks, input.lengths), blocks_->memory(blocks, input.lengths, sizes)};
  }
  const bool needs_fisher = plan_.any_algorithm(&Algorithm::needs_fisher);
  if (!needs_fisher && !listener) return step;

  const int ranks = input.context.ranks.count();
  const StepEstimate other = listener.value_or(StepEstimate());
  const memory::MemoryEstimate fishers =
      needs_fisher ? FisherMatrices::memory(model) : memory::MemoryEstimate();
  const auto [working, waiting] = BackwardPass::memory(sizes, model, input.lengths, ranks,
                                                       fishers.working + other.memory.working);
  return {step.cost + BackwardPass::cost(model, input.lengths, ranks) + other.cost,
          {std::max(step.memory.working, working),
           step.memory.waiting + waiting + ranks * fishers.waiting}};
}

std::vector<BackwardPass::Listener*> QuantizeStep::fisher_listeners(Job& job, const Model& model) {
  if (!plan_.any_algorithm(&Algorithm::needs_fisher)) return {};
  return {&fishers_.emplace(job, model, plan_)};
}

JobResult QuantizeStep::run(StepContext& context, const Source& input, JobResult result) {
  Job& job = context.job;
  Samples samples;
  if (plan_.calibrates())
    samples =
        takes_synthetic_samples(plan_) ? context.samples.calibration : context.samples.given();
  const TensorSink sink = context.writer.begin(input, plan_);
  if (!blocks_) return result;
  const Model& model = *input.model;
  if (!plan_.edits.empty()) check_embedding_and_head(job, model, plan_);
  if (!fishers_ && plan_.any_algorithm(&Algorithm::needs_fisher)) {
    // The resume state has no Fisher matrices. An earlier run measured them already if it chose
    // schemes or finished a block.
    if (job.journal.has_chunks_to_skip() || !job.journal.state().sensitivities.empty())
      job.log.repeat(BackwardPass::cost(model, lengths_of(samples), job.ranks.count()));
    job.log.begin("measuring gradients");
    BackwardPass(job, model).run(samples, request().options.seed, fisher_listeners(job, model));
  }
  const std::optional<Source> extended = with_mtp(input);
  blocks_->run(job, extended ? *extended->model : model, samples, sink,
               fishers_ ? &*fishers_ : nullptr);
  fishers_.reset();
  return result;
}

// Makes the step for the recipe's quantizations and its last edits.
std::unique_ptr<Step> make_step(const Recipe& recipe, const JobRequest& request) {
  return std::make_unique<QuantizeStep>(recipe, request);
}

std::unique_ptr<Step> make_step(const Recipe::Edits& edits, const JobRequest& request) {
  return make_step(Recipe{.source = request.recipe.source, .edits = edits}, request);
}

}  // namespace burnish
