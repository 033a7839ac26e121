#include "burnish/compress.h"

#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "families/family.h"
#include "jobs/block_driver.h"
#include "jobs/compress_report.h"
#include "jobs/job_data.h"
#include "jobs/memory.h"
#include "jobs/passes.h"
#include "jobs/plan_writer.h"
#include "jobs/prune_driver.h"
#include "jobs/saliency.h"
#include "jobs/scoring.h"
#include "jobs/stream_driver.h"
#include "jobs/trainer.h"
#include "jobs/zeros.h"
#include "recipe/flags.h"
#include "recipe/itinerary.h"

namespace burnish {
namespace {

// What the saved recipe does not say. No paths and no times: the same job gives the same bytes
// anywhere.
Json settings_of(const CompressResult& result, const CompressOptions& options,
                 const TrainingSettings& training) {
  Json::Members members = {{"seed", std::to_string(options.seed)},
                           {"calibration_rows", result.calibration_rows},
                           {"calibration_tokens", result.calibration_tokens}};
  if (!result.expert_tokens.empty())
    members.emplace_back("expert_tokens", lower_case(options.expert_tokens));
  if (result.training_steps > 0) {
    members.emplace_back("training_steps", result.training_steps);
    members.emplace_back("training_config", Json::parse(training.essence, ""));
  }
  if (const Json flags = sparsity_flags(options); !options.recipe.empty() && !flags.is_empty())
    members.emplace_back("flags", flags);
  return Json::object(members);
}

// Throws unless the job can do without running the model, or the model can be run.
void require_family(const Source& source, const Recipe& recipe, const CompressOptions& options) {
  if (source.model || (!recipe.needs_family() && options.dataset.empty())) return;
  throw InputError(
      "{} Any model can be compressed without data, as by `burnish compress {} -o OUT --scheme "
      "FP8_DYNAMIC` with no --dataset, or pruned by magnitude.",
      source.why_no_model, options.model);
}

TrainingSettings training_settings(const Recipe& recipe, const CompressOptions& options, Log& log) {
  if (!recipe.trains() && (options.steps || !options.config.empty() || !options.teacher.empty())) {
    throw InputError(
        "--steps, --config and --teacher are for a recipe's training stages, and this job has "
        "none.");
  }
  require_range("--steps", options.steps.value_or(1), 1, kMaxSteps);
  TrainingSettings settings = TrainingSettings::read(options.config, log);
  if (!settings.sparsity.value_or(Json()).is_null())
    settings.sparsity->reject("none: the masks of a training stage come from the recipe");
  const auto takes_settings = [](const Recipe::Step& step) {
    return std::holds_alternative<Training>(step) && !std::get<Training>(step).distillation;
  };
  if (!settings.distillation_place.empty() &&
      (options.teacher.empty() ||
       std::none_of(recipe.steps.begin(), recipe.steps.end(), takes_settings))) {
    throw InputError(
        "{} is for a --teacher in a stage with no `OutputDistillationModifier`. Remove it.",
        settings.distillation_place);
  }
  return settings;
}

DataNeeds needs_of(std::span<const Plan> plans) {
  DataNeeds needs;
  for (const Plan& plan : plans) {
    needs.calibrates = needs.calibrates || plan.calibrates() || plan.expert_pruning ||
                       (plan.pruning && plan.pruning->calibrates());
    needs.images = needs.images || plan.walks_tower;
    needs.trains = needs.trains || plan.training;
    needs.widest_solved = std::max(needs.widest_solved, plan.widest_solved());
  }
  return needs;
}

// Everything that headers and data can show is found before the first layer is touched.
class Compression {
 public:
  Compression(Job& job, const CompressOptions& options, const Recipe& recipe, const Source& source,
              TrainingSettings settings)
      : job_(job),
        options_(options),
        recipe_(recipe),
        source_(source),
        settings_(std::move(settings)),
        itinerary_(recipe, source, job.log) {
    if (!options.teacher.empty())
      teacher_ = as_model(options.dry_run ? job.open_outline(options.teacher)
                                          : job.open_checkpoint(options.teacher));
  }

  CompressResult run(const DataOptions& wanted) {
    std::optional<Output> output;
    if (!options_.dry_run) {
      output.emplace(job_, source_, options_.output, options_.overwrite, itinerary_.recipe_text());
      if (teacher_) OutputFolder::require_apart(options_.output, teacher_->checkpoint().folder());
    }
    JobData data(job_, source_.model, needs_of(itinerary_.plans()), wanted);
    job_.companion.stop();
    forecast(data);
    if (!output) return result_;
    output->require_space(disk_bytes_);

    // Without data, the job itself finds a bad value as soon as a check would.
    if (!data.empty()) {
      job_.log.expect(checking_cost(source_.checkpoint().tensors()) +
                      2 * scoring_cost(*source_.model, data.evaluation_lengths()) +
                      2 * cost::seeing(source_.model->spec(), data.evaluation_patches()));
      job_.log.begin("checking the source");
      check_values(job_, source_.checkpoint());
    }
    rows_ = data.take(job_);
    result_.calibration_tokens = token_count(rows_.calibration);
    output->copy_side_files(output->staging());

    Source written = source_;
    for (size_t step = 0; step < itinerary_.size(); ++step) {
      const bool last = step + 1 == itinerary_.size();
      const Source from = std::exchange(
          written,
          take_step(step, written, *output,
                    last ? output->staging() : output->scratch(fmt::format("step-{}", step + 1))));
      job_.ranks.wait();
      if (step > 0 && job_.ranks.is_first()) fs::remove_all(from.checkpoint().folder());
    }
    result_.output_bytes = written.checkpoint().file_bytes();
    if (!rows_.evaluation.empty())
      result_.evaluation = score_rows(job_, *written.model, &*source_.model, rows_.evaluation);
    output->publish(written.checkpoint().config(), settings_of(result_, options_, settings_));
    result_.expert_tokens = job_.expert_tokens;
    if (!job_.experts_see_all_tokens && job_.expert_tokens.empty())
      job_.log.note("--expert-tokens had no effect: this job calibrates no experts.");
    if (recipe_.trains() && job_.ranks.is_first()) output->folder().drop_checkpoints();
    return result_;
  }

 private:
  // The steps follow one another, and each reuses the memory of the last.
  void forecast(const JobData& data) {
    const WorkSizes sizes = job_.backend.sizes();
    const std::vector<int64_t>& lengths = data.calibration_lengths();
    result_ = describe_plans(recipe_, itinerary_, source_);
    result_.calibration_rows = std::ssize(lengths);
    result_.calibration_tokens = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
    int64_t bytes = std::max(
        data.memory(), data.evaluation_lengths().empty()
                           ? 0
                           : scoring_memory(sizes, *source_.model, data.evaluation_lengths()));
    int64_t beside = 0;  // What comes on top of any step.
    int64_t images = 0;
    int64_t largest_output = 0;
    double cost = data.cost();
    for (size_t step = 0; step < itinerary_.plans().size(); ++step) {
      const Plan& plan = itinerary_.plans()[step];
      cost += PlanWriter::cost(plan) + streaming_cost(plan);
      bytes = std::max(bytes, streaming_memory(plan));
      if (plan.runs_blocks()) {
        cost += blocks_cost(*source_.model, plan, lengths);
        bytes = std::max(bytes, blocks_memory(sizes, *source_.model, plan, lengths));
      } else if (plan.pruning) {
        cost += pruning_cost(source_, *plan.pruning, lengths);
        bytes = std::max(bytes, pruning_memory(sizes, source_, *plan.pruning, lengths));
      } else if (plan.expert_pruning) {
        cost += scoring_cost(*source_.model, lengths);
        bytes = std::max(bytes, memory::hidden(source_.model->spec(), lengths, 1) +
                                    memory::loaded(sizes, *source_.model, lengths));
      } else if (plan.training) {
        const Course course =
            course_of(step, *plan.training, source_, std::ssize(data.training_lengths()));
        if (step == 0 && plan.training->distillation && !teacher_)
          job_.log.warn(
              "{} starts by distilling the source from itself. If that is already pruned, pass the "
              "dense model as --teacher.",
              plan.training->place);
        if (!options_.dry_run) course.check(job_.backend, *source_.model, data.training_lengths());
        cost += course.cost(*source_.model, data.training_lengths());
        bytes = std::max(bytes, course.memory(sizes, *source_.model, data.training_lengths()));
        disk_bytes_ += 2 * course.checkpoint_bytes(*source_.model);
        result_.training_steps += course.steps;
      }
      for (const Plan::Rotate* rotate : plan.rotations()) beside += rotate->bytes;
      if (const auto patches = data.calibration_patches();
          !patches.empty() && needs_of({&plan, 1}).calibrates) {
        cost += cost::seeing(source_.model->spec(), patches) * (plan.walks_tower ? 2.5 : 1);
        images = std::max(images, memory::images(sizes, *source_.model, patches, plan.walks_tower));
      }
      largest_output = std::max(largest_output, bytes_of(plan.output()));
    }
    if (itinerary_.plans().empty()) largest_output = bytes_of(source_.checkpoint().tensors());
    disk_bytes_ += largest_output * (itinerary_.size() > 1 ? 2 : 1);
    cost += 3 * pass_cost(largest_output / 2) *
            static_cast<double>(itinerary_.size() - itinerary_.plans().size());
    result_.expected_memory_bytes = memory::base() + memory::pooled(bytes + images) + beside;
    job_.log.expect(cost);
  }

  [[nodiscard]] Course course_of(size_t step, const TrainingStage& stage, const Source& from,
                                 int64_t rows) const {
    Course course{.settings = settings_,
                  .epoch_steps = ceil_div(rows, settings_.rows_in_step()),
                  .seed = options_.seed,
                  .recipe = fingerprint(recipe_.text),
                  .checkpoint_prefix = fmt::format("{}stage{}-", kCheckpointPrefix, step + 1)};
    const double stated =
        std::ceil(stage.epochs().value_or(0) * static_cast<double>(course.epoch_steps));
    course.steps =
        options_.steps.value_or(static_cast<int64_t>(std::min<double>(stated, kMaxSteps)));
    if (course.steps == 0) {
      throw InputError(
          "{} is a training stage, and nothing says for how long. Pass --steps, or give the stage "
          "`run_type: oneshot`.",
          stage.place);
    }
    course.groups = stage.mask_groups(parameters_of(*from.model), course.epoch_steps, course.steps);
    if (teacher_) course.learn_from(*teacher_);
    if (stage.distillation) {
      course.teacher = teacher_ ? &*teacher_ : &*source_.model;
      course.distillation = stage.distillation;
    }
    return course;
  }

  Plan drop_experts(ExpertPruning pruning, const Source& from, const Output& output) {
    const Saliencies saliencies = measure_saliencies(job_, *from.model, rows_.calibration);
    Log unheard;  // The itinerary has said it all.
    Plan plan = plan_expert_pruning(pruning, from, &saliencies, unheard);
    if (!pruning.report.empty() && job_.ranks.is_first()) {
      const fs::path path = output.staging() / pruning.report;
      if (!fs::remove(path))
        job_.log.note("The experts' saliencies are in the output's {}.", pruning.report);
      write_text(path, plan.report.dump(2) + "\n");
    }
    return plan;
  }

  Source take_step(size_t step, const Source& from, Output& output, const fs::path& folder) {
    Plan plan = itinerary_.plan(step, from, [&](const std::vector<const StoredWeight*>& weights) {
      return take_census(job_, *from.weights, weights);
    });
    if (plan.expert_pruning) plan = drop_experts(*plan.expert_pruning, from, output);
    PlanWriter writer(job_, from, plan, folder);
    const TensorSink sink = writer.begin();
    Difference error = stream_layers(job_, *from.weights, plan, sink);
    if (plan.runs_blocks()) {
      const std::span<const TokenRow> rows = rows_.calibration;
      error += run_blocks(job_, *from.model, plan, rows.first(plan.calibrates() ? rows.size() : 0),
                          options_.seed, sink);
    } else if (plan.pruning) {
      prune_layers(job_, from, plan, rows_.calibration, sink);
    } else if (plan.training) {
      const Course course = course_of(step, *plan.training, from, std::ssize(rows_.training));
      Trainer trainer(job_, *from.model, course, rows_.training, output);
      trainer.run();
      trainer.write(sink);
      trainer.save();
      result_.training_loss = trainer.result().losses.back();
    }
    error = job_.ranks.total(error);
    if (error.norm > 0) result_.weight_error = error.relative();
    if (step >= itinerary_.plans().size()) describe_storage(plan, from, result_);
    Source written = writer.read_back();
    if (const auto pruned = itinerary_.pruned_after(step); !pruned.empty() && !plan.expert_pruning)
      result_.sparsity = check_zeros(job_, from, written, pruned);
    return written;
  }

  Job& job_;
  const CompressOptions& options_;
  const Recipe& recipe_;
  const Source& source_;
  TrainingSettings settings_;
  Itinerary itinerary_;
  std::optional<Model> teacher_;
  int64_t disk_bytes_ = 0;
  JobRows rows_;
  CompressResult result_;
};

// What needs no model is checked before one is downloaded.
CompressResult run(Job& job, const CompressOptions& options) {
  const Recipe recipe = recipe_of(options, job.log);
  const DataOptions wanted{options.dataset,      options.reading, options.samples, options.seq_len,
                           options.eval_samples, options.seed,    options.dry_run};
  wanted.check();
  const Json expert_tokens = Json::parse("null", "--expert-tokens").holding(options.expert_tokens);
  job.experts_see_all_tokens = expert_tokens.choice({"all", "routed"}) == 0;
  job.log.set_pace(job.ranks.count());
  if (options.output.empty() && !options.dry_run)
    throw InputError("Compression needs an --output folder.");
  TrainingSettings settings = training_settings(recipe, options, job.log);
  const Source source(options.dry_run ? job.open_outline(options.model)
                                      : job.open_checkpoint(options.model));
  require_family(source, recipe, options);
  return Compression(job, options, recipe, source, std::move(settings)).run(wanted);
}

}  // namespace

CompressResult compress(const CompressOptions& options, const Runtime& runtime) {
  return result_of_job(runtime, [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
