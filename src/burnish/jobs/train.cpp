#include "burnish/train.h"

#include "base/error.h"
#include "base/text.h"
#include "context/fingerprint.h"
#include "data/vocabulary.h"
#include "families/family.h"
#include "jobs/forecast.h"
#include "jobs/job_commands.h"
#include "jobs/result_json.h"
#include "jobs/verdict.h"
#include "recipe/pruning_plan.h"
#include "sparsity/config.h"
#include "walks/scoring.h"
#include "writing/plan_writer.h"
#include "writing/soundness.h"

namespace burnish {
namespace {

Course read_course(Job& job, const TrainOptions& options) {
  require_range("--steps", options.steps, 1, kMaxSteps);
  if (options.output.empty() || options.dataset.empty() || options.config.empty())
    throw InputError("Training needs an --output folder, a --dataset and a --config.");
  Course course{.settings = TrainingSettings::read(options.config, job.log),
                .steps = options.steps,
                .seed = options.seed};
  if (!course.settings.sparsity) {
    throw InputError(
        "The config has no `sparsity:` block. Add one, such as `sparsity: {{type: static, "
        "init_method: "
        "from_zeros}}` to keep a pruned model's zeros, or `sparsity: null` to train a dense one.");
  }
  if (!course.settings.distillation_place.empty() && options.teacher.empty())
    throw InputError("{} needs a --teacher.", course.settings.distillation_place);
  return course;
}

// The trainer has checkpoints of its own, so the journal only has to keep the last of the work.
TrainResult train_and_write(Job& job, const Source& source, const Plan& plan, const Course& course,
                            std::span<const TokenRow> rows, Output& output) {
  Trainer trainer(job, *source.model, course, rows, output);
  trainer.run();
  if (job.journal.state().steps > 0) return trainer.result();
  PlanWriter writer(job, source, plan);
  trainer.write(writer.begin());
  trainer.save();
  writer.read_back();
  writer.commit();
  return trainer.result();
}

TrainResult run(Job& job, const TrainOptions& options) {
  Course course = read_course(job, options);
  const DataOptions wanted{options.dataset, options.reading,      options.samples,
                           options.seq_len, options.eval_samples, options.seed};
  wanted.check();
  check_max_kl(options.max_kl);
  const Source source(job.open_checkpoint(options.model, options.adapter));
  if (!source.model) throw InputError("{}", source.why_no_model);
  job.log.set_pace(job.ranks.count());
  const Model& model = *source.model;
  const Plan plan = plan_training({}, source, {}, job.log);
  // A random first mask, which is Cerebras' default, would ruin a model that is already trained.
  if (const Json& block = *course.settings.sparsity; !block.is_null())
    course.groups = read_mask_groups(block, parameters_of(model), options.extensions, options.seed,
                                     job.log, "topk");
  std::optional<Model> teacher;
  if (!options.teacher.empty()) {
    teacher.emplace(job.open_model(options.teacher)).require_head("--teacher");
    course.learn_from(*teacher);
    require_shared_vocabulary(source.checkpoint(), teacher->checkpoint(), job.log);
  }

  warn_of_inherited_faults(job, source);
  Output output(job, source, options.output, options.overwrite);
  if (teacher) output.protect(teacher->checkpoint());
  output.claim_checkpoints(course.checkpoint_prefix);
  JobData data(job, source.model, {.trains = true}, wanted);
  job.companion.stop();
  require_measurement(options.max_kl, source, data.has_held_out_rows());
  course.check(job.backend, model, data.training_lengths());
  Forecast forecast(job, source, &data);
  forecast.add_step(plan, &course);
  forecast.require_memory();
  forecast.require_space(output);

  TrainResult result;
  const Json::Members identity = {
      identity_of(job, source.checkpoint(), true),
      {"the data", data.fingerprint()},
      {"the teacher", teacher ? Json(fingerprint(job, teacher->checkpoint())) : Json()},
      {"the config", course.settings.essence},
      {"--steps", options.steps},
      {"--seed", std::to_string(options.seed)}};
  output.keep(identity, [&] {
    const JobRows rows = data.take(job);
    result = train_and_write(job, source, plan, course, rows.training, output);
    const Source written = last_written(job);
    result.output_bytes = written.checkpoint().file_bytes();
    Json::Members findings = members_of(result);
    if (!rows.evaluation.empty()) {
      Scores scores = score_rows(job, *written.model, &model, rows.evaluation);
      const Changes changes{.sparsity = result.sparsity, .trained = true};
      give_verdict(scores, *written.weights, changes, options.max_kl);
      require_usable(scores, changes, options.output);
      if (data.has_held_out_rows()) {
        result.evaluation = scores;
        findings.emplace_back("evaluation", json_of(scores));
      }
    }
    if (job.ranks.is_first() && !result.checkpoint.empty())
      result.checkpoint = output.folder().checkpoints().move_out(result.checkpoint);
    output.publish(written,
                   Json::object({{"seed", std::to_string(options.seed)},
                                 {"training_steps", result.steps},
                                 {"training_config", Json::parse(course.settings.essence, "")}}),
                   command_of(job, options, course.settings.essence), findings);
  });
  return result;
}

}  // namespace

TrainResult train(const TrainOptions& options, const Runtime& runtime) {
  return result_of_job(runtime, [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
