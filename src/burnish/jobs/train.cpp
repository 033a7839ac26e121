#include "burnish/train.h"

#include "base/error.h"
#include "base/text.h"
#include "families/family.h"
#include "jobs/dataset.h"
#include "jobs/job_data.h"
#include "jobs/plan_writer.h"
#include "jobs/scoring.h"
#include "jobs/trainer.h"
#include "recipe/pruning_plan.h"
#include "sparsity/config.h"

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

TrainResult run(Job& job, const TrainOptions& options) {
  Course course = read_course(job, options);
  const DataOptions wanted{options.dataset, options.reading,      options.samples,
                           options.seq_len, options.eval_samples, options.seed};
  wanted.check();
  const Source source(job.open_checkpoint(options.model));
  if (!source.model) throw InputError("{}", source.why_no_model);
  job.log.set_pace(job.ranks.count());
  const Model& model = *source.model;
  const Plan plan = plan_training({}, source, {}, job.log);
  if (const Json& block = *course.settings.sparsity; !block.is_null())
    course.groups =
        read_mask_groups(block, parameters_of(model), options.extensions, options.seed, job.log);
  std::optional<Model> teacher;
  if (!options.teacher.empty()) course.learn_from(teacher.emplace(job.open_model(options.teacher)));

  Output output(job, source, options.output, options.overwrite);
  if (teacher) OutputFolder::require_apart(options.output, teacher->checkpoint().folder());
  output.require_space(bytes_of(plan.output()) + 2 * course.checkpoint_bytes(model));
  JobData data(job, source.model, {.trains = true}, wanted);
  job.companion.stop();
  course.check(job.backend, model, data.training_lengths());
  job.log.expect(data.cost() + course.cost(model, data.training_lengths()) +
                 PlanWriter::cost(plan) + 2 * scoring_cost(model, data.evaluation_lengths()));
  const JobRows rows = data.take(job);

  std::optional<Trainer> trainer(std::in_place, job, model, course, rows.training, output);
  trainer->run();
  output.copy_side_files(output.staging());
  PlanWriter writer(job, source, plan, output.staging());
  trainer->write(writer.begin());
  trainer->save();
  TrainResult result = trainer->result();
  trainer.reset();

  const Source written = writer.read_back();
  result.output_bytes = written.checkpoint().file_bytes();
  if (!rows.evaluation.empty())
    result.evaluation = score_rows(job, *written.model, &model, rows.evaluation);
  output.publish(plan.config,
                 Json::object({{"seed", std::to_string(options.seed)},
                               {"training_steps", result.steps},
                               {"training_config", Json::parse(course.settings.essence, "")}}));
  return result;
}

}  // namespace

TrainResult train(const TrainOptions& options, const Runtime& runtime) {
  return result_of_job(runtime, [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
