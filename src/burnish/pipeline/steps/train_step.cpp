// A training stage of a recipe.

#include "pipeline/steps/train_step.h"

#include "base/error.h"
#include "data/fingerprint.h"
#include "pipeline/resume/training_state.h"

namespace burnish {
namespace {

class TrainStep final : public Step {
 public:
  TrainStep(const Training& training, const JobRequest& request)
      : Step(request), training_(training) {}

  StepSummary plan(const StepInput& input) override {
    index_ = input.index;
    plan_ = plan_training(training_, input.source, input.pruned, log());
    StepSummary summary{.output = &plan_,
                        .data = {.trains = true},
                        .methods = {"training"},
                        .selectors = plan_.selectors,
                        .checkpoint_prefix = checkpoint_prefix()};
    for (const auto& [masking, names] : plan_.stage.maskings) {
      if (!masking.ramp) continue;
      for (const std::string& name : names)
        summary.pruned.push_back({name.substr(0, name.rfind('.')), {0, masking.structure}});
    }
    return summary;
  }

  [[nodiscard]] StepEstimate estimate(const EstimateInput& input) const override {
    const std::vector<int64_t>& lengths = input.data.training_lengths();
    const TrainingRun training_run = training_run_of(*request().source.model, std::ssize(lengths));
    if (index_ == 0 && plan_.stage.distillation && !request().teacher)
      log().warn(
          "{} starts by distilling the source from itself. If that is already pruned, pass the "
          "dense model as --teacher.",
          plan_.stage.place);
    if (!request().options.dry_run) training_run.check(input.context.backend, lengths);
    return estimate_training(training_run, input.context.backend.sizes(), lengths);
  }

  JobResult run(StepContext& context, const Source& input, JobResult result) override {
    const TensorSink sink = context.writer.begin(input, plan_);
    const Samples& samples = context.samples.training;
    const TrainingRun training_run = training_run_of(*input.model, std::ssize(samples));
    Trainer trainer(context.job, training_run, samples,
                    open_checkpoints(context.job, context.output, training_run, samples));
    trainer.run();
    trainer.finish(sink);
    result.summary.training_loss = trainer.result().losses.back();
    return result;
  }

 private:
  [[nodiscard]] std::string checkpoint_prefix() const {
    return fmt::format("{}{}-", kStageCheckpointPrefix, index_ + 1);
  }

  [[nodiscard]] TrainingRun training_run_of(const Model& model, int64_t samples) const {
    const auto& [options, recipe, source, settings, teacher, log] = request();
    const TrainingStage& stage = plan_.stage;
    TrainingRun run{.model = model,
                    .settings = settings,
                    .epoch_steps = ceil_div(samples, settings.samples_per_step()),
                    .seed = options.seed,
                    .recipe = fingerprint(recipe.text),
                    .checkpoint_prefix = checkpoint_prefix()};
    const double stated =
        std::ceil(stage.epochs().value_or(0) * static_cast<double>(run.epoch_steps));
    run.steps = options.steps.value_or(static_cast<int64_t>(std::min<double>(stated, kMaxSteps)));
    if (run.steps == 0) {
      throw InputError(
          "{} is a training stage, and no modifier gives its `end`. Pass --steps, or give the "
          "stage `run_type: oneshot`.",
          stage.place);
    }
    run.groups = stage.mask_groups(parameters_of(model), run.epoch_steps, run.steps);
    if (teacher || stage.distillation) run.teacher = teacher ? &*teacher : &*source.model;
    if (stage.distillation) run.distillation = *stage.distillation;
    return run;
  }

  const Training& training_;
  size_t index_ = 0;
  TrainingPlan plan_;
};

}  // namespace

// Two checkpoints are on disk while one replaces the other.
StepEstimate estimate_training(const TrainingRun& training_run, WorkSizes sizes,
                               const std::vector<int64_t>& lengths) {
  return {.cost = training_run.cost(lengths),
          .memory = {training_run.memory(sizes, lengths)},
          .checkpoint_bytes = 2 * training_run.checkpoint_bytes(),
          .training_steps = training_run.steps};
}

std::unique_ptr<Step> make_step(const Training& training, const JobRequest& request) {
  return std::make_unique<TrainStep>(training, request);
}

}  // namespace burnish
