#include "burnish/evaluate.h"

#include "base/error.h"
#include "base/text.h"
#include "commands/verdict.h"
#include "data/dataset.h"
#include "data/self_sampling.h"
#include "data/vocabulary.h"
#include "io/output_folder.h"
#include "model/cost.h"
#include "pipeline/calibration/scoring.h"
#include "pipeline/job.h"

namespace burnish {
namespace {

constexpr int64_t kDefaultSamples = 8;
constexpr int64_t kDefaultTokens = 16384;

int64_t default_samples(const Samples& samples, int64_t length) {
  int64_t count = 0;
  for (int64_t tokens = 0; count < std::ssize(samples); ++count) {
    tokens += std::min(std::ssize(samples[count]), length);
    if (tokens > kDefaultTokens) break;
  }
  return std::max(count, kDefaultSamples);
}

Samples first_samples(Job& job, const Model& model, const EvaluateOptions& options,
                      int64_t length) {
  DrawnSamples drawn = read_dataset(job, job.companion, model, options.dataset, options.reading,
                                    {.samples = options.samples.value_or(kDefaultSamples),
                                     .length = length,
                                     .tokens = options.samples ? 0 : kDefaultTokens});
  Samples& samples = drawn.samples;
  const int64_t count = options.samples.value_or(default_samples(samples, length));
  if (!drawn.total) {
    job.log.note("{} may have more samples; --samples says how many to use.", options.dataset);
  } else if (*drawn.total > count) {
    job.log.note("{} has {}; pass --samples {} to use them all.", options.dataset,
                 count_of(*drawn.total, "sample"), *drawn.total);
  }
  samples.resize(std::min(count, std::ssize(samples)));
  if (token_count(samples) == std::ssize(samples)) {
    throw InputError("{}: every sample is a single token, which leaves nothing to predict.",
                     options.dataset);
  }
  return std::move(samples);
}

// Reads what was done to a model from its report. A damaged report does not stop the evaluation.
Changes changes_of(const fs::path& folder) {
  try {
    const Json report = Json::read(folder / kReportFile);
    return {.sparsity = report["sparsity"].or_else(0).number(0, 1),
            .trained = report["steps"].or_else(report["training_steps"]).or_else(0).number() > 0};
  } catch (const InputError&) {
    return {};
  }
}

Evaluation run(Job& job, const EvaluateOptions& options) {
  require_range("--samples", options.samples.value_or(1), 1, kMaxSamples);
  if (options.dataset.empty()) throw InputError("Evaluation needs a --dataset.");
  check_dataset(options.dataset, options.reading);

  const Model model = job.open_model(options.model, options.adapter).sharded(job.ranks);
  model.require_head("Evaluation");
  LengthLimit limit = length_limit(model, options.dataset, options.seq_len);
  std::optional<Model> reference;
  if (!options.reference.empty()) {
    reference = job.open_model(options.reference).sharded(job.ranks);
    reference->require_head("--reference");
    if (reference->spec().vocabulary != model.spec().vocabulary) {
      throw InputError(
          "{} has a vocabulary of {} and {} one of {}. A reference must share the "
          "model's tokenizer.",
          options.model, model.spec().vocabulary, options.reference, reference->spec().vocabulary);
    }
    require_shared_vocabulary(model.checkpoint(), reference->checkpoint(), job.log);
    const LengthLimit theirs = length_limit(*reference, options.dataset, options.seq_len);
    limit = {std::min(limit.tokens, theirs.tokens),
             std::min(limit.with_images, theirs.with_images)};
  }
  const int64_t length = limit.tokens;
  const auto expect_scoring = [&](const std::vector<int64_t>& lengths) {
    job.memory.require(scoring_memory(job, model, lengths, reference ? 2 : 1));
    job.log.expect(scoring_cost(model, lengths));
    if (reference) job.log.expect(scoring_cost(*reference, lengths));
  };

  Samples samples;
  if (options.dataset == kSelf) {
    const SelfSampling sampling(job, reference ? *reference : model, length);
    job.companion.stop();
    const int64_t count = options.samples.value_or(kDefaultSamples);
    job.log.expect(sampling.cost(count));
    expect_scoring(std::vector(count, length));
    samples = sampling.run(job, 0, count, options.seed).evaluation;
    finalize_samples(job, samples, limit, "Evaluating on");
  } else {
    samples = first_samples(job, model, options, length);
    job.companion.stop();
    for (size_t i = 0; reference && i < samples.size(); ++i) {
      Sample sample = samples[i];
      reference->prepare_sample(sample, [&] { return options.dataset + ", for the reference,"; });
    }
    finalize_samples(job, samples, limit, "Evaluating on");
    expect_scoring(lengths_of(samples));
    job.log.expect((reference ? 2 : 1) * cost::vision_tower(model.spec(), patches_of(samples)));
  }
  Scores scores = score_samples(job, model, reference ? &*reference : nullptr, samples);
  // Two dense models may differ for any reason, so there is no scale to judge them by.
  const Changes changes = changes_of(model.checkpoint().folder());
  if (reference && (changes.sparsity > 0 || !model.parameters().weights().quantized().empty()))
    give_verdict(scores, model.parameters().weights(), changes);
  return scores;
}

}  // namespace

Evaluation evaluate(const EvaluateOptions& options, const Runtime& runtime) {
  return result_of_job(runtime, [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
