#include "burnish/compress.h"

#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "check/soundness.h"
#include "commands/job_commands.h"
#include "commands/result_json.h"
#include "commands/verdict.h"
#include "data/fingerprint.h"
#include "data/vocabulary.h"
#include "model/families/family.h"
#include "model/sublayers/experts.h"
#include "model/task_head.h"
#include "pipeline/calibration/output_similarity.h"
#include "pipeline/calibration/scoring.h"
#include "pipeline/pipeline.h"
#include "pipeline/resume/migration.h"
#include "recipe/flags.h"
#include "runtimes/gpu_models.h"
#include "training/trainer.h"

namespace burnish {
namespace {

// The settings that the saved recipe does not hold. They include no paths and no times, so that the
// same job writes the same bytes anywhere.
Json settings_of(const Job& job, const CompressResult& result, const CompressOptions& options,
                 const TrainingSettings& training) {
  Json::Members members = {{"seed", std::to_string(options.seed)},
                           {"calibration_rows", result.calibration_rows},
                           {"calibration_tokens", result.calibration_tokens}};
  if (!result.expert_tokens.empty())
    members.emplace_back("expert_tokens", job.experts_see_all_tokens ? "all" : "routed");
  if (result.training_steps > 0) {
    members.emplace_back("training_steps", result.training_steps);
    members.emplace_back("training_config", Json::parse(training.identity, ""));
  }
  if (const Json flags = sparsity_flags(options); !options.recipe.empty() && !flags.is_empty())
    members.emplace_back("flags", flags);
  return Json::object(members);
}

// Throws InputError if the job has to run the model and no family describes it.
void require_family(const Source& source, const Recipe& recipe, const CompressOptions& options) {
  if (source.model || (!recipe.needs_family() && !options.mtp && options.dataset.empty())) return;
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

// The fraction of all weights that was dropped. Dropping whole experts costs about as much accuracy
// as pruning that fraction.
double share_dropped(const Source& source, const Source& written) {
  const auto size = [](const auto& entry) {
    return static_cast<double>(element_count(entry.second.shape));
  };
  return 1 - sum_over(written.weights->all(), size) / sum_over(source.weights->all(), size);
}

// Every error that the headers and the data can show is found before the first layer is touched.
class Compression {
 public:
  Compression(Job& job, const CompressOptions& options, const Recipe& recipe, const Source& source,
              const TrainingSettings& settings)
      : job_(job),
        options_(options),
        recipe_(recipe),
        source_(source),
        settings_(settings),
        pipeline_({options, recipe, source, settings, teacher_, job.log}) {
    if (options.teacher.empty()) return;
    teacher_ = as_model(options.dry_run ? job.open_outline(options.teacher)
                                        : job.open_checkpoint(options.teacher));
    teacher_->require_head("--teacher");
    require_shared_vocabulary(source.checkpoint(), teacher_->checkpoint(), job.log);
  }

  CompressResult run(const DataOptions& wanted) {
    std::optional<Output> output;
    if (!options_.dry_run) {
      warn_of_inherited_faults(job_, source_);
      output.emplace(job_, source_, options_.output, options_.overwrite, pipeline_.recipe_text());
      if (teacher_) output->protect(teacher_->checkpoint());
    }
    JobData data(job_, job_.companion, source_.model, pipeline_.data_needs(), wanted);
    job_.companion.stop();
    if (lower_case(options_.expert_tokens) == "auto")
      job_.experts_see_all_tokens = !gains_by_routing(data);
    has_held_out_samples_ = data.has_held_out_samples();
    require_measurement(options_.max_kl, source_, has_held_out_samples_);
    if (has_held_out_samples_ && !source_.model->spec().has_head) read_pooling(*source_.model);
    const ResourceEstimate estimate = pipeline_.estimate(job_, data);
    try {
      estimate.require_memory();
    } catch (const MachineError& error) {
      if (output) throw;
      job_.log.warn("{}", error.what());
    }
    const std::vector<int64_t>& lengths = data.given_lengths();
    const auto add_estimates = [&, peak = estimate.peak_memory(),
                                spilled = estimate.spilled_bytes()] {
      result_.calibration_rows = std::ssize(lengths);
      result_.training_steps = estimate.training_steps();
      result_.expected_memory_bytes = peak;
      result_.spilled_bytes = spilled;
    };
    if (!output) {
      result_ = pipeline_.describe();
      add_estimates();
      result_.calibration_tokens = std::reduce(lengths.begin(), lengths.end());
      result_.runtimes = pipeline_.runtimes();
      return result_;
    }
    estimate.require_space(*output);
    for (const StepSummary& step : pipeline_.steps()) {
      if (!step.checkpoint_prefix.empty()) output->claim_checkpoints(step.checkpoint_prefix);
    }
    output->run_resumable(identity(data), [&] {
      samples_ = data.take(job_, job_.journal.saved_samples());
      const auto [result, written] = pipeline_.run(job_, samples_, *output, estimate);
      result_ = result.summary;
      add_estimates();
      result_.calibration_tokens = token_count(samples_.given());
      finish(written, result.reports, *output);
    });
    result_.resumed = job_.journal.resumed();
    return result_;
  }

 private:
  // An expert's own tokens give it a better fit in less time, if there are enough for its Hessian.
  [[nodiscard]] bool gains_by_routing(const JobData& data) const {
    constexpr int64_t kTokensPerInput = 2;
    const auto suits = [](const StepSummary& step) {
      return step.suits_routed_tokens || !step.data.calibrates;
    };
    if (!pipeline_.data_needs().calibrates || !std::ranges::all_of(pipeline_.steps(), suits))
      return false;
    const std::vector<int64_t>& lengths = data.given_lengths();
    const int64_t tokens = std::reduce(lengths.begin(), lengths.end());
    return std::ranges::any_of(source_.model->spec().blocks, [&](const BlockSpec& block) {
      const auto* experts = block.find<ExpertsSpec>();
      return experts != nullptr && tokens * experts->rule.top_k >= kTokensPerInput *
                                                                       experts->router.inputs *
                                                                       experts->router.outputs;
    });
  }

  // Release 0.1.0 recorded true for its default, and its jobs resume under the present default.
  [[nodiscard]] Json expert_tokens_identity(const JobData& data) const {
    const std::string given = lower_case(options_.expert_tokens);
    return given == "all" && gains_by_routing(data) ? Json(given) : Json(given != "routed");
  }

  // A job without data finds a bad value just as soon as a separate read of the source would.
  Json::Members identity(const JobData& data) {
    std::string recipe = pipeline_.recipe_text();
    if (std::ranges::any_of(pipeline_.steps(), &StepSummary::smooths))
      recipe = recipe_as_released(recipe_, recipe);
    Json::Members members = {
        identity_of(job_, source_.checkpoint(), !data.empty()),
        {"the recipe", fingerprint(recipe + sparsity_flags(options_).dump())},
        task_identity(source_),
        {"the data", data.fingerprint()},
        {"the teacher", teacher_ ? Json(fingerprint(job_, teacher_->checkpoint())) : Json()},
        {"the training config", settings_.identity},
        {"--fit", options_.fit},
        {"--steps", json_of(options_.steps)},
        {"--seed", std::to_string(options_.seed)},
        {"how integer codes are packed", recipe_.packs_for_vllm ? Json("words") : Json()},
        {"--expert-tokens", expert_tokens_identity(data)}};
    for (const auto& [flag, given] :
         {std::pair{"--mtp", options_.mtp}, {"--keep-quantized", options_.keep_quantized}})
      members.emplace_back(flag, given ? Json(true) : Json());
    for (const StepSummary& step : pipeline_.steps())
      members.insert(members.end(), step.identity.begin(), step.identity.end());
    return members;
  }

  // Throws if the model is ruined. The scores are empty without evaluation samples or logits.
  Scores measure_quality(const Source& written) {
    if (samples_.evaluation.empty() || !source_.model->spec().has_head) return {};
    Scores scores = score_samples(job_, *written.model, &*source_.model, samples_.evaluation);
    Changes changes{.sparsity = result_.pruned_layers > 0 ? result_.sparsity : 0,
                    .trained = recipe_.trains(),
                    .calibrated = !samples_.calibration.empty()};
    if (std::ranges::any_of(pipeline_.steps(), &StepSummary::drops_experts))
      changes.sparsity = std::max(changes.sparsity, share_dropped(source_, written));
    give_verdict(scores, *written.weights, changes, options_.max_kl);
    require_usable(scores, changes, options_.output);
    return scores;
  }

  void finish(const Source& written, const Json& reports, Output& output) {
    if (recipe_.trains() && job_.ranks.is_first()) {
      const CheckpointFolders& checkpoints = output.folder().checkpoints();
      for (const fs::path& folder : checkpoints.inside()) {
        if (folder.filename().string().starts_with(kStageCheckpointPrefix))
          checkpoints.discard(folder);
      }
    }
    for (const auto& [name, report] : reports.members()) {
      if (output.add_file(name, report.dump(2) + "\n"))
        job_.log.warn("The output's {} is this job's, and not a copy of the source's.", name);
      job_.log.note("The experts' saliencies are in the output's {}.", name);
    }
    result_.output_bytes = written.checkpoint().file_bytes();
    add_measurements(job_.ranks, job_.journal.state(), result_);
    if (!job_.experts_see_all_tokens && result_.expert_tokens.empty())
      job_.log.note("--expert-tokens had no effect: this job calibrates no experts.");
    if (has_held_out_samples_ && !source_.model->spec().has_head)
      result_.similarity =
          compare_outputs(job_, *written.model, *source_.model, samples_.evaluation);
    Json::Members findings = members_of(result_);
    findings.emplace_back("modules", json_of(result_.modules));
    if (const Scores scores = measure_quality(written); has_held_out_samples_ && scores.kl) {
      result_.evaluation = scores;
      findings.emplace_back("evaluation", json_of(scores));
      if (source_.model->spec().tower && !scores.image_kl)
        job_.log.note(
            "No evaluation sample has an image, so the result says nothing about vision.");
    }
    result_.runtimes = output.publish(written, settings_of(job_, result_, options_, settings_),
                                      command_of(job_, options_, settings_.identity), findings);
  }

  Job& job_;
  const CompressOptions& options_;
  const Recipe& recipe_;
  const Source& source_;
  const TrainingSettings& settings_;
  std::optional<Model> teacher_;
  Pipeline pipeline_;
  JobSamples samples_;
  bool has_held_out_samples_ = false;
  CompressResult result_;
};

// The options are checked as far as possible before a model is downloaded.
CompressResult run(Job& job, const CompressOptions& options) {
  const Recipe recipe = recipe_of(options, job.log);
  const DataOptions wanted{options.dataset,      options.reading, options.samples, options.seq_len,
                           options.eval_samples, options.seed,    options.dry_run};
  wanted.check();
  check_max_kl(options.max_kl);
  if (!options.gpu.empty()) find_gpu_model(options.gpu);
  const Json expert_tokens = Json::parse("null", "--expert-tokens").holding(options.expert_tokens);
  job.experts_see_all_tokens = expert_tokens.choice({"routed", "all", "auto"}) > 0;
  job.log.set_parallel_ranks(job.ranks.count());
  if (options.output.empty() && !options.dry_run)
    throw InputError("Compression needs an --output folder.");
  const TrainingSettings settings = training_settings(recipe, options, job.log);
  const Source source =
      for_resuming(Source(options.dry_run ? job.open_outline(options.model, options.adapter)
                                          : job.open_checkpoint(options.model, options.adapter)),
                   options.overwrite ? "" : options.output);
  require_family(source, recipe, options);
  return Compression(job, options, recipe, source, settings).run(wanted);
}

}  // namespace

CompressResult compress(const CompressOptions& options, const Runtime& runtime) {
  return result_of_job(runtime, [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
