#include "burnish/evaluate.h"

#include "base/error.h"
#include "base/text.h"
#include "jobs/dataset.h"
#include "jobs/scoring.h"
#include "jobs/self_sampling.h"

namespace burnish {
namespace {

constexpr int64_t kDefaultRows = 8;
constexpr int64_t kDefaultTokens = 16384;

int64_t default_samples(const TokenRows& rows, int64_t length) {
  int64_t count = 0;
  for (int64_t tokens = 0; count < std::ssize(rows); ++count) {
    tokens += std::min(std::ssize(rows[count]), length);
    if (tokens > kDefaultTokens) break;
  }
  return std::max(count, kDefaultRows);
}

TokenRows first_rows(Job& job, const Model& model, const EvaluateOptions& options, int64_t length) {
  TokenRows rows = read_dataset(job, model, options.dataset, length);
  const int64_t samples = options.samples.value_or(default_samples(rows, length));
  if (std::ssize(rows) > samples) {
    job.log.note("{} has {}; pass --samples {} to use them all.", options.dataset,
                 count_of(std::ssize(rows), "row"), rows.size());
    rows.resize(samples);
  }
  if (token_count(rows) == std::ssize(rows)) {
    throw InputError("{}: every row is a single token, which leaves nothing to predict.",
                     options.dataset);
  }
  return rows;
}

// As far as their files tell.
bool tokenize_alike(const Model& a, const Model& b) {
  const fs::path first = a.checkpoint().folder() / "tokenizer.json";
  const fs::path second = b.checkpoint().folder() / "tokenizer.json";
  if (!fs::exists(first) || !fs::exists(second) ||
      read_text(first, Json::kMaxBytes) == read_text(second, Json::kMaxBytes)) {
    return true;
  }
  return Json::read(first)["model"]["vocab"].equals(Json::read(second)["model"]["vocab"]);
}

Evaluation run(Job& job, const EvaluateOptions& options) {
  require_range("--samples", options.samples.value_or(1), 1, kMaxSamples);
  if (options.dataset.empty()) throw InputError("Evaluation needs a --dataset.");
  check_dataset_name(options.dataset);

  const Model model = job.open_model(options.model).sharded(job.ranks);
  int64_t length = row_length(model, options.dataset, options.seq_len);
  std::optional<Model> reference;
  if (!options.reference.empty()) {
    reference = job.open_model(options.reference).sharded(job.ranks);
    if (reference->spec().vocabulary != model.spec().vocabulary) {
      throw InputError(
          "{} has a vocabulary of {} and {} one of {}. A reference must share the "
          "model's tokenizer.",
          options.model, model.spec().vocabulary, options.reference, reference->spec().vocabulary);
    }
    if (!tokenize_alike(model, *reference)) {
      job.log.warn("The tokenizers of {} and {} differ, so comparing them may mean nothing.",
                   options.model, options.reference);
    }
    length = std::min(length, row_length(*reference, options.dataset, options.seq_len));
  }
  const auto expect_scoring = [&](const std::vector<int64_t>& lengths) {
    job.log.expect(scoring_cost(model, lengths));
    if (reference) job.log.expect(scoring_cost(*reference, lengths));
  };

  TokenRows rows;
  if (options.dataset == kSelf) {
    const SelfSampling sampling(job.backend, reference ? *reference : model, length);
    job.companion.stop();
    const int64_t samples = options.samples.value_or(kDefaultRows);
    job.log.expect(sampling.cost(samples));
    expect_scoring(std::vector(samples, length));
    rows = sampling.run(job, 0, samples, options.seed).evaluation;
    settle_rows(job.log, rows, length, "Evaluating on");
  } else {
    rows = first_rows(job, model, options, length);
    job.companion.stop();
    settle_rows(job.log, rows, length, "Evaluating on");
    expect_scoring(lengths_of(rows));
  }
  return score_rows(job, model, reference ? &*reference : nullptr, rows);
}

}  // namespace

Evaluation evaluate(const EvaluateOptions& options, const Runtime& runtime) {
  return result_of_job(runtime, [&](Job& job) { return run(job, options); });
}

}  // namespace burnish
