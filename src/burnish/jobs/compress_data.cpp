#include "jobs/compress_data.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "jobs/dataset.h"

namespace burnish {

CompressData::CompressData(Job& job, const std::optional<Model>& model, const Plan& plan,
                           const CompressOptions& options)
    : seed_(options.seed) {
  const bool calibrates = plan.calibrates();
  if (!calibrates && options.samples) {
    job.log.note("--samples has no effect, since nothing in this job calibrates.");
  }
  if (!calibrates && (options.dataset.empty() || options.eval_samples == 0)) {
    if (!options.dataset.empty()) job.log.note("Nothing uses the dataset in this run.");
    return;
  }
  if (options.dataset.empty() || options.dataset == kSelf) {
    plan_sampling(job, *model, options, calibrates);
  } else if (options.dry_run) {
    assume_rows(*model, options, calibrates);
  } else {
    choose_rows(job, *model, options, calibrates);
  }

  const int64_t tokens = std::accumulate(calibration_.begin(), calibration_.end(), int64_t{0});
  int64_t widest = 0;
  for (const auto& set : plan.sets) widest = std::max(widest, set.layers[0].target.columns);
  if (plan.solves() && tokens < 4 * widest) {
    job.log.warn("Only {} for layers with up to {} inputs. Expect a poor fit; more data helps.",
                 count_of(tokens, "calibration token"), widest);
  }
}

void CompressData::choose_rows(Job& job, const Model& model, const CompressOptions& options,
                               bool calibrates) {
  const int64_t length = row_length(model, options.dataset, options.seq_len);
  TokenRows rows = read_dataset(job, model, options.dataset, length);
  const std::string available = count_of(std::ssize(rows), "row");
  if (calibrates && options.samples > std::ssize(rows)) {
    job.log.warn("--samples is {}, but {} has only {}.", *options.samples, options.dataset,
                 available);
  } else {
    job.log.note("{} has {}; the seed is {}.", options.dataset, available, seed_);
  }
  rows_ = split_rows(std::move(rows), calibrates ? options.samples : 0, options.eval_samples,
                     length, seed_);
  if (calibrates) settle_rows(job.log, rows_.calibration, length, "Calibrating on");
  if (!rows_.evaluation.empty()) {
    settle_rows(job.log, rows_.evaluation, length, "Evaluating on");
  } else if (options.eval_samples > 0) {
    job.log.warn(
        "{} has no rows to spare for evaluation, so the result is not measured. Use "
        "fewer --samples, or `burnish eval` on other text.",
        options.dataset);
  }
  calibration_ = lengths_of(rows_.calibration);
  evaluation_ = lengths_of(rows_.evaluation);
}

int64_t CompressData::assume_rows(const Model& model, const CompressOptions& options,
                                  bool calibrates) {
  const int64_t length =
      row_length(model, options.dataset.empty() ? kSelf : options.dataset, options.seq_len);
  calibration_.assign(calibrates ? options.samples.value_or(kDefaultSamples) : 0, length);
  evaluation_.assign(options.eval_samples, length);
  return length;
}

void CompressData::plan_sampling(Job& job, const Model& model, const CompressOptions& options,
                                 bool calibrates) {
  const int64_t length = assume_rows(model, options, calibrates);
  try {
    sampling_.emplace(job.backend, model, length);
  } catch (const InputError& error) {
    if (!options.dry_run) throw;
    return job.log.warn("{}", error.what());
  }
  job.log.note(
      "The model writes its own data, with seed {}: {} of {} to calibrate on, and {} to "
      "evaluate on.",
      seed_, count_of(std::ssize(calibration_), "row"), count_of(length, "token"),
      evaluation_.size());
}

double CompressData::cost() const {
  return sampling_ ? sampling_->cost(std::ssize(calibration_) + std::ssize(evaluation_)) : 0;
}

int64_t CompressData::memory() const {
  return sampling_ ? sampling_->memory(std::ssize(calibration_) + std::ssize(evaluation_)) : 0;
}

Split CompressData::take(Job& job) {
  if (!sampling_) return std::move(rows_);
  return sampling_->run(job, std::ssize(calibration_), std::ssize(evaluation_), seed_);
}

}  // namespace burnish
