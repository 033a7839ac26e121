#include "burnish/compress.h"

#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "check/soundness.h"
#include "commands/compress_report.h"
#include "commands/job_commands.h"
#include "commands/result_json.h"
#include "commands/verdict.h"
#include "data/fingerprint.h"
#include "data/vocabulary.h"
#include "model/families/family.h"
#include "pipeline/calibration/scoring.h"
#include "pipeline/output/plan_writer.h"
#include "pipeline/output/zeros.h"
#include "pipeline/pipeline.h"
#include "pipeline/resource_estimate.h"
#include "pipeline/resume/task_resume.h"
#include "pipeline/steps/block_driver.h"
#include "pipeline/steps/prune_driver.h"
#include "pipeline/steps/saliency.h"
#include "pipeline/steps/sensitivity.h"
#include "pipeline/steps/stream_driver.h"
#include "recipe/flags.h"
#include "runtimes/gpu_models.h"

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
  if (source.model || (!recipe.needs_family() && options.dataset.empty() && options.fit.empty()))
    return;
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

std::string checkpoint_prefix(size_t step) {
  return fmt::format("{}{}-", kStageCheckpointPrefix, step + 1);
}

// Dropping whole experts costs about as much as pruning that share of the weights.
double share_dropped(const Source& source, const Source& written) {
  const auto weights_of = [](const Source& model) {
    double count = 0;
    for (const auto& [name, weight] : model.weights->all())
      count += static_cast<double>(element_count(weight.shape));
    return count;
  };
  return 1 - weights_of(written) / weights_of(source);
}

// Synthetic rows are for Burnish's own methods and its default pruner. A method of llm-compressor's
// that the user named calibrates on exactly the rows that were given.
bool takes_synthetic_rows(const Plan& plan, size_t step, const CompressOptions& options) {
  const bool by_default = step == 0 && !options.sparsity.empty() && options.prune.empty();
  if (plan.pruning) return plan.pruning->uses_reference() || by_default;
  return std::ranges::any_of(plan.sets, [](const Plan::Set& set) {
    return set.needs_data() && set.method->algorithm->is_own();
  });
}

DataNeeds needs_of(std::span<const Plan> plans, const CompressOptions& options) {
  DataNeeds needs;
  for (size_t step = 0; step < plans.size(); ++step) {
    const Plan& plan = plans[step];
    needs.calibrates = needs.calibrates || plan.uses_calibration();
    needs.variety = needs.variety || takes_synthetic_rows(plan, step, options);
    needs.images = needs.images || plan.walks_tower;
    needs.trains = needs.trains || plan.training;
    needs.widest_solved = std::max(needs.widest_solved, plan.widest_solved());
  }
  return needs;
}

// Everything that headers and data can show is found before the first layer is touched.
class Compression {
 public:
  // `fit` may be null. Otherwise the recipe only stands in for the one that it will choose.
  Compression(Job& job, const CompressOptions& options, Recipe recipe, const Fit* fit,
              const Source& source, TrainingSettings settings)
      : job_(job), options_(options), fit_(fit), source_(source), settings_(std::move(settings)) {
    follow(std::move(recipe), fit != nullptr && !options.dry_run ? unheard_ : job.log);
    if (!options.teacher.empty())
      teacher_ = as_model(options.dry_run ? job.open_outline(options.teacher)
                                          : job.open_checkpoint(options.teacher));
    if (teacher_) teacher_->require_head("--teacher");
    if (teacher_) require_shared_vocabulary(source.checkpoint(), teacher_->checkpoint(), job.log);
  }

  CompressResult run(const DataOptions& wanted) {
    std::optional<Output> output;
    if (!options_.dry_run) {
      warn_of_inherited_faults(job_, source_);
      output.emplace(job_, source_, options_.output, options_.overwrite, pipeline_->recipe_text());
      if (teacher_) output->protect(teacher_->checkpoint());
    }
    DataNeeds needs = needs_of(pipeline_->plans(), options_);
    needs.calibrates = needs.calibrates || fit_ != nullptr;
    needs.variety = needs.variety || (fit_ != nullptr && fit_->algorithm().is_own());
    JobData data(job_, job_.companion, source_.model, needs, wanted);
    job_.companion.stop();
    has_held_out_rows_ = data.has_held_out_rows();
    require_measurement(options_.max_kl, source_, has_held_out_rows_);
    const ResourceEstimate estimate = foresee(data);
    try {
      estimate.require_memory();
    } catch (const MachineError& error) {
      if (output) throw;
      job_.log.warn("{}", error.what());
    }
    if (!output) {
      result_.runtimes = pipeline_->runtimes();
      return result_;
    }
    estimate.require_space(*output);
    for (size_t step = 0; step < pipeline_->plans().size(); ++step) {
      if (pipeline_->plans()[step].training) output->claim_checkpoints(checkpoint_prefix(step));
    }
    output->keep(identity(data), [&] {
      rows_ = data.take(job_, job_.journal.saved_samples());
      result_.calibration_tokens = token_count(rows_.given());
      if (fit_ != nullptr) choose_schemes(estimate, *output);
      finish(take_steps(estimate, *output), *output);
    });
    result_.resumed = job_.journal.resumed();
    return result_;
  }

 private:
  void follow(Recipe recipe, Log& log) {
    recipe_ = std::move(recipe);
    pipeline_.emplace(recipe_, source_, log);
    if (!options_.gpu.empty()) pipeline_->require_served(options_.gpu);
  }

  void choose_schemes(const ResourceEstimate& estimate, Output& output) {
    Figures& losses = job_.journal.state().sensitivities;
    if (losses.empty()) {
      const Plan& plan = pipeline_->plans()[0];
      if (plan.has(&Algorithm::needs_fisher)) fishers_.emplace(job_, *source_.model, plan);
      estimate.open_activation_cache(0);
      losses = measure_losses(job_, *source_.model, *fit_, rows_.calibration, options_.seed,
                              fishers_ ? &*fishers_ : nullptr);
      job_.journal.offer();
    }
    follow(fit_->best(losses), job_.log);
    output.replace_recipe(recipe_.text);
    const CompressResult foreseen =
        std::exchange(result_, describe_plans(recipe_, *pipeline_, source_));
    result_.calibration_rows = foreseen.calibration_rows;
    result_.calibration_tokens = foreseen.calibration_tokens;
    result_.expected_memory_bytes = foreseen.expected_memory_bytes;
    result_.spilled_bytes = foreseen.spilled_bytes;
  }

  ResourceEstimate foresee(const JobData& data) {
    ResourceEstimate estimate(job_, source_, &data);
    const std::vector<int64_t>& lengths = data.given_lengths();
    result_ = describe_plans(recipe_, *pipeline_, source_);
    result_.calibration_rows = std::ssize(lengths);
    result_.calibration_tokens = std::reduce(lengths.begin(), lengths.end());
    for (size_t step = 0; step < pipeline_->size(); ++step) {
      if (step >= pipeline_->plans().size()) {
        estimate.add_storage();
      } else if (const Plan& plan = pipeline_->plans()[step]; plan.training) {
        const TrainingRun training_run =
            check_training_run(step, *plan.training, data.training_lengths());
        estimate.add_step(plan, &training_run);
        result_.training_steps += training_run.steps;
      } else {
        estimate.add_step(plan, nullptr, fit_ != nullptr);
      }
    }
    result_.expected_memory_bytes = estimate.peak_memory();
    result_.spilled_bytes = estimate.spilled_bytes();
    return estimate;
  }

  TrainingRun check_training_run(size_t step, const TrainingStage& stage,
                                 const std::vector<int64_t>& lengths) {
    TrainingRun training_run = training_run_of(step, stage, source_, std::ssize(lengths));
    if (step == 0 && stage.distillation && !teacher_)
      job_.log.warn(
          "{} starts by distilling the source from itself. If that is already pruned, pass the "
          "dense model as --teacher.",
          stage.place);
    if (!options_.dry_run) training_run.check(job_.backend, *source_.model, lengths);
    return training_run;
  }

  // Without data, the job itself finds a bad value as soon as reading the source first would.
  Json::Members identity(const JobData& data) {
    std::string recipe = pipeline_->recipe_text();
    // Only a plan that smooths writes its tensors in the order that the first release did.
    if (std::ranges::any_of(pipeline_->plans(), &Plan::smooths))
      recipe = resume_key(recipe_, recipe);
    return {identity_of(job_, source_.checkpoint(), !data.empty()),
            {"the recipe", fingerprint(recipe + sparsity_flags(options_).dump())},
            task_identity(source_),
            {"the data", data.fingerprint()},
            {"the teacher", teacher_ ? Json(fingerprint(job_, teacher_->checkpoint())) : Json()},
            {"the training config", settings_.essence},
            {"--fit", options_.fit},
            {"the schemes that --fit may choose",
             fit_ != nullptr ? Json::array_of(fit_->schemes()) : Json()},
            {"--steps", json_of(options_.steps)},
            {"--seed", std::to_string(options_.seed)},
            {"how integer codes are packed", recipe_.packs_for_vllm ? Json("words") : Json()},
            {"--expert-tokens", job_.experts_see_all_tokens}};
  }

  Source take_steps(const ResourceEstimate& estimate, Output& output) {
    const JobState& state = job_.journal.state();
    Source written = source_;
    if (state.steps > 0) {
      written = last_written(job_);
      restore_progress(state.outcome["result"], result_);
      side_reports_ = state.outcome["side_reports"];
    }
    for (auto step = static_cast<size_t>(state.steps); step < pipeline_->size(); ++step) {
      if (!job_.activation_cache) estimate.open_activation_cache(step);
      written.is_sentence_model = source_.is_sentence_model;
      written = take_step(step, written, output);
      job_.activation_cache.reset();
    }
    return written;
  }

  // Throws if the model is ruined. Without rows, the scores are empty.
  Scores judge(const Source& written) {
    if (rows_.evaluation.empty()) return {};
    Scores scores = score_rows(job_, *written.model, &*source_.model, rows_.evaluation);
    Changes changes{.sparsity = result_.pruned_layers > 0 ? result_.sparsity : 0,
                    .trained = recipe_.trains(),
                    .calibrated = !rows_.calibration.empty()};
    if (std::ranges::any_of(pipeline_->plans(),
                            [](const Plan& plan) { return plan.expert_pruning.has_value(); }))
      changes.sparsity = std::max(changes.sparsity, share_dropped(source_, written));
    give_verdict(scores, *written.weights, changes, options_.max_kl);
    require_usable(scores, changes, options_.output);
    return scores;
  }

  void finish(const Source& written, Output& output) {
    if (recipe_.trains() && job_.ranks.is_first()) {
      const CheckpointFolders& checkpoints = output.folder().checkpoints();
      for (const fs::path& folder : checkpoints.inside()) {
        if (folder.filename().string().starts_with(kStageCheckpointPrefix))
          checkpoints.discard(folder);
      }
    }
    for (const auto& [name, report] : side_reports_.members()) {
      if (output.add_file(name, report.dump(2) + "\n"))
        job_.log.warn("The output's {} is this job's, and not a copy of the source's.", name);
      job_.log.note("The experts' saliencies are in the output's {}.", name);
    }
    result_.output_bytes = written.checkpoint().file_bytes();
    describe_findings(job_.ranks, job_.journal.state(), result_);
    if (!job_.experts_see_all_tokens && result_.expert_tokens.empty())
      job_.log.note("--expert-tokens had no effect: this job calibrates no experts.");
    Json::Members findings = members_of(result_);
    findings.emplace_back("modules", json_of(result_.modules));
    if (const Scores scores = judge(written); has_held_out_rows_) {
      result_.evaluation = scores;
      findings.emplace_back("evaluation", json_of(scores));
      if (source_.model->spec().tower && !scores.image_kl)
        job_.log.note("No row that was measured has an image, so that says nothing about vision.");
    }
    result_.runtimes = output.publish(written, settings_of(result_, options_, settings_),
                                      command_of(job_, options_, settings_.essence), findings);
  }

  [[nodiscard]] TrainingRun training_run_of(size_t step, const TrainingStage& stage,
                                            const Source& from, int64_t rows) const {
    TrainingRun training_run{.settings = settings_,
                             .epoch_steps = ceil_div(rows, settings_.rows_in_step()),
                             .seed = options_.seed,
                             .recipe = fingerprint(recipe_.text),
                             .checkpoint_prefix = checkpoint_prefix(step)};
    const double stated =
        std::ceil(stage.epochs().value_or(0) * static_cast<double>(training_run.epoch_steps));
    training_run.steps =
        options_.steps.value_or(static_cast<int64_t>(std::min<double>(stated, kMaxSteps)));
    if (training_run.steps == 0) {
      throw InputError(
          "{} is a training stage, and nothing says for how long. Pass --steps, or give the stage "
          "`run_type: oneshot`.",
          stage.place);
    }
    training_run.groups =
        stage.mask_groups(parameters_of(*from.model), training_run.epoch_steps, training_run.steps);
    if (teacher_) training_run.learn_from(*teacher_);
    if (stage.distillation) {
      training_run.teacher = teacher_ ? &*teacher_ : &*source_.model;
      training_run.distillation = stage.distillation;
    }
    return training_run;
  }

  Plan drop_experts(const ExpertPruning& pruning, const Source& from) {
    const Saliencies saliencies = measure_saliencies(job_, *from.model, rows_.given());
    Log unheard;  // The itinerary has said it all.
    Plan plan = plan_expert_pruning(pruning, from, &saliencies, unheard);
    if (!pruning.report.empty()) side_reports_ = side_reports_.with(pruning.report, plan.report);
    return plan;
  }

  // The first release added no synthetic rows and kept no count of them. The hidden states of a
  // step that it began are those of the dataset's rows alone.
  Samples calibration_rows(const Plan& plan, size_t step) {
    if (rows_.synthetic.empty() || !takes_synthetic_rows(plan, step, options_))
      return rows_.given();
    JobState& state = job_.journal.state();
    if (state.pieces == 0)
      state.measures["synthetic_rows"] = {static_cast<double>(rows_.synthetic.size())};
    if (state.measures.contains("synthetic_rows")) return rows_.calibration;
    job_.log.note("The earlier run had no random tokens, so this one goes on without them.");
    return rows_.given();
  }

  Source take_step(size_t step, const Source& from, Output& output) {
    Plan plan = pipeline_->plan(step, from, [&](const std::vector<const StoredWeight*>& weights) {
      return take_census(job_, *from.weights, weights);
    });
    if (plan.expert_pruning) plan = drop_experts(*plan.expert_pruning, from);
    const Samples calibration = calibration_rows(plan, step);
    PlanWriter writer(job_, from, plan);
    const TensorSink sink = writer.begin();
    stream_layers(job_, *from.weights, plan, sink);
    if (plan.runs_blocks()) {
      const std::span<const Sample> rows = calibration;
      run_blocks(job_, *from.model, plan, rows.first(plan.calibrates() ? rows.size() : 0),
                 options_.seed, sink, std::exchange(fishers_, std::nullopt));
    } else if (plan.pruning) {
      prune_layers(job_, from, plan, calibration, sink);
    } else if (plan.training) {
      const TrainingRun training_run =
          training_run_of(step, *plan.training, from, std::ssize(rows_.training));
      Trainer trainer(job_, *from.model, training_run, rows_.training, output);
      trainer.run();
      trainer.write(sink);
      trainer.save();
      result_.training_loss = trainer.result().losses.back();
    }
    if (step >= pipeline_->plans().size()) describe_storage(plan, from, result_);
    Source written = writer.read_back();
    if (const auto pruned = pipeline_->pruned_after(step); !pruned.empty() && !plan.expert_pruning)
      result_.sparsity =
          check_zeros(job_, from, written, pruned, pipeline_->first_pruned_in_training(step));
    writer.commit({{"result", save_progress(result_)}, {"side_reports", side_reports_}});
    return written;
  }

  Job& job_;
  const CompressOptions& options_;
  const Fit* fit_;
  const Source& source_;
  TrainingSettings settings_;
  Recipe recipe_;
  Log unheard_;
  std::optional<Pipeline> pipeline_;
  std::optional<Model> teacher_;
  JobSamples rows_;
  bool has_held_out_rows_ = false;
  std::optional<FisherMatrices> fishers_;  // If --fit has measured them on its way.
  CompressResult result_;
  Json side_reports_ = Json::object({});  // By the names of their files.
};

// What needs no model is checked before one is downloaded.
CompressResult run(Job& job, const CompressOptions& options) {
  std::optional<FitRequest> request;
  if (!options.fit.empty()) request.emplace(options);
  Recipe recipe = recipe_of(request ? request->uniform(request->schemes[0]) : options, job.log);
  const DataOptions wanted{options.dataset,      options.reading, options.samples, options.seq_len,
                           options.eval_samples, options.seed,    options.dry_run};
  wanted.check();
  check_max_kl(options.max_kl);
  if (!options.gpu.empty()) find_gpu_model(options.gpu);
  const Json expert_tokens = Json::parse("null", "--expert-tokens").holding(options.expert_tokens);
  job.experts_see_all_tokens = expert_tokens.choice({"all", "routed"}) == 0;
  job.log.set_pace(job.ranks.count());
  if (options.output.empty() && !options.dry_run)
    throw InputError("Compression needs an --output folder.");
  TrainingSettings settings = training_settings(recipe, options, job.log);
  const Source source =
      for_resuming(Source(options.dry_run ? job.open_outline(options.model, options.adapter)
                                          : job.open_checkpoint(options.model, options.adapter)),
                   options.overwrite ? "" : options.output);
  require_family(source, recipe, options);
  std::optional<Fit> fit;
  if (request) {
    recipe = fit.emplace(*request, source, job.log).uniform();
    if (options.dry_run)
      job.log.note("--fit chooses from weights and data, so this plan has one scheme throughout.");
  }
  return Compression(job, options, recipe, fit ? &*fit : nullptr, source, std::move(settings))
      .run(wanted);
}

}  // namespace

CompressResult compress(const CompressOptions& options, const Runtime& runtime) {
  return result_of_job(runtime, [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
