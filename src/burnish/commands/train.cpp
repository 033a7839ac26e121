#include "burnish/train.h"

#include "base/error.h"
#include "check/soundness.h"
#include "commands/job_commands.h"
#include "commands/result_json.h"
#include "commands/verdict.h"
#include "data/fingerprint.h"
#include "data/vocabulary.h"
#include "pipeline/calibration/scoring.h"
#include "pipeline/output/plan_writer.h"
#include "pipeline/planning/pruning_plan.h"
#include "pipeline/resource_estimate.h"
#include "pipeline/resume/training_state.h"
#include "pipeline/steps/train_step.h"
#include "training/sparsity/config.h"

namespace burnish {
namespace {

TrainingSettings read_training_settings(Context& context, const TrainOptions& options) {
  require_range("--steps", options.steps, 1, kMaxSteps);
  if (options.output.empty() || options.dataset.empty() || options.config.empty())
    throw InputError("Training needs an --output folder, a --dataset and a --config.");
  TrainingSettings settings = TrainingSettings::read(options.config, context.log);
  if (!settings.sparsity) {
    throw InputError(
        "The config has no `sparsity:` block. Add one, such as `sparsity: {{type: static, "
        "init_method: from_zeros}}` to keep a pruned model's zeros, or `sparsity: null` to train a "
        "dense one.");
  }
  if (!settings.distillation_place.empty() && options.teacher.empty())
    throw InputError("{} needs a --teacher.", settings.distillation_place);
  return settings;
}

// The trainer has its own checkpoints, so the journal only covers writing the output.
TrainResult train_and_write(Job& job, const Source& source, const Plan& plan,
                            const TrainingRun& training_run, std::span<const Sample> samples,
                            Output& output) {
  Trainer trainer(job, training_run, samples, open_checkpoints(job, output, training_run, samples));
  trainer.run();
  if (job.journal.state().steps > 0) return trainer.result();
  PlanWriter writer(job);
  trainer.finish(writer.begin(source, plan));
  writer.read_back();
  writer.commit();
  return trainer.result();
}

TrainResult run(Job& job, const TrainOptions& options) {
  const TrainingSettings settings = read_training_settings(job, options);
  const DataOptions wanted{options.dataset, options.reading,      options.samples,
                           options.seq_len, options.eval_samples, options.seed};
  wanted.check();
  check_max_kl(options.max_kl);
  const Source source(job.open_checkpoint(options.model, options.adapter));
  if (!source.model) throw InputError("{}", source.why_no_model);
  job.log.set_parallel_ranks(job.ranks.count());
  const Model& model = *source.model;
  const TrainingPlan plan = plan_training({}, source, {}, job.log);
  TrainingRun training_run{
      .model = model, .settings = settings, .steps = options.steps, .seed = options.seed};
  // A random first mask, which is Cerebras' default, would ruin a model that is already trained.
  if (const Json& block = *settings.sparsity; !block.is_null())
    training_run.groups = read_mask_groups(block, parameters_of(model), options.extensions,
                                           options.seed, job.log, "topk");
  std::optional<Model> teacher;
  if (!options.teacher.empty()) {
    teacher.emplace(job.open_model(options.teacher)).require_head("--teacher");
    training_run.teacher = &*teacher;
    require_shared_vocabulary(source.checkpoint(), teacher->checkpoint(), job.log);
  }

  warn_of_inherited_faults(job, source);
  Output output(job, source, options.output, options.overwrite);
  if (teacher) output.protect(teacher->checkpoint());
  output.claim_checkpoints(training_run.checkpoint_prefix);
  JobData data(job, job.companion, source.model, {.trains = true}, wanted);
  job.companion.stop();
  require_measurement(options.max_kl, source, data.has_held_out_samples());
  training_run.check(job.backend, data.training_lengths());
  ResourceEstimate estimate(job, source, &data);
  estimate.add_step({.output = &plan},
                    estimate_training(training_run, job.backend.sizes(), data.training_lengths()));
  estimate.require_memory();
  estimate.require_space(output);

  TrainResult result;
  const Json::Members identity = {
      identity_of(job, source.checkpoint(), true),
      {"the data", data.fingerprint()},
      {"the teacher", teacher ? Json(fingerprint(job, teacher->checkpoint())) : Json()},
      {"the config", settings.identity},
      {"--steps", options.steps},
      {"--seed", std::to_string(options.seed)}};
  output.run_resumable(identity, [&] {
    const JobSamples samples = data.take(job, job.journal.saved_samples());
    result = train_and_write(job, source, plan, training_run, samples.training, output);
    const Source written = last_written(job);
    result.output_bytes = written.checkpoint().file_bytes();
    Json::Members findings = members_of(result);
    if (!samples.evaluation.empty()) {
      Scores scores = score_samples(job, *written.model, &model, samples.evaluation);
      const Changes changes{.sparsity = result.sparsity, .trained = true};
      give_verdict(scores, *written.weights, changes, options.max_kl);
      require_usable(scores, changes, options.output);
      if (data.has_held_out_samples()) {
        result.evaluation = scores;
        findings.emplace_back("evaluation", json_of(scores));
      }
    }
    if (job.ranks.is_first() && !result.checkpoint.empty())
      result.checkpoint = output.folder().checkpoints().move_out(result.checkpoint);
    output.publish(written,
                   Json::object({{"seed", std::to_string(options.seed)},
                                 {"training_steps", result.steps},
                                 {"training_config", Json::parse(settings.identity, "")}}),
                   command_of(job, options, settings.identity), findings);
  });
  return result;
}

}  // namespace

TrainResult train(const TrainOptions& options, const Runtime& runtime) {
  return result_of_job(runtime, [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
