#include "jobs/job_data.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "jobs/dataset.h"

namespace burnish {

void DataOptions::check() const {
  require_range("--samples", samples.value_or(1), 1, kMaxSamples);
  require_range("--eval-samples", eval_samples, 0, kMaxSamples);
  check_dataset_name(dataset);
}

JobData::JobData(Job& job, const std::optional<Model>& model, DataNeeds needs, DataOptions options)
    : needs_(needs), options_(std::move(options)) {
  if (!needs.calibrates && !needs.trains) {
    if (options_.samples)
      job.log.note("--samples has no effect, since nothing in this job calibrates.");
    if (options_.dataset.empty()) return;
    if (options_.eval_samples == 0) {
      job.log.note("Nothing uses the dataset in this run.");
      return;
    }
  }
  if (options_.dataset.empty() || options_.dataset == kSelf) {
    plan_sampling(job, *model);
  } else if (options_.dry_run) {
    assume_rows(*model);
  } else {
    choose_rows(job, *model);
  }

  const int64_t tokens = std::accumulate(calibration_.begin(), calibration_.end(), int64_t{0});
  if (tokens < 4 * needs.widest_solved) {
    job.log.warn("Only {} for layers with up to {} inputs. Expect a poor fit; more data helps.",
                 count_of(tokens, "calibration token"), needs.widest_solved);
  }
}

void JobData::choose_rows(Job& job, const Model& model) {
  const auto& [dataset, samples, seq_len, eval_samples, seed, dry_run] = options_;
  const int64_t length = row_length(model, dataset, seq_len);
  TokenRows rows = read_dataset(job, model, dataset, length);
  const int64_t count = std::ssize(rows);
  if ((needs_.calibrates || needs_.trains) && samples > count) {
    job.log.warn("--samples is {}, but {} has only {}.", *samples, dataset, count_of(count, "row"));
  } else {
    job.log.note("{} has {}; the seed is {}.", dataset, count_of(count, "row"), seed);
  }
  const int64_t trained =
      needs_.trains ? samples.value_or(count - std::min(eval_samples, count / 4)) : 0;
  TokenRows all = needs_.calibrates && needs_.trains ? rows : TokenRows();
  rows_ = {split_rows(std::move(rows), needs_.calibrates ? samples : trained, eval_samples, length,
                      seed)};
  if (needs_.calibrates) settle_rows(job.log, rows_.calibration, length, "Calibrating on");
  if (!rows_.evaluation.empty()) {
    settle_rows(job.log, rows_.evaluation, length, "Evaluating on");
  } else if (eval_samples > 0) {
    job.log.warn(
        "{} has no rows to spare for evaluation, so the result is not measured. Use "
        "fewer --samples, or `burnish eval` on other text.",
        dataset);
  }
  if (needs_.trains)
    choose_training_rows(
        job.log, needs_.calibrates ? std::move(all) : std::exchange(rows_.calibration, {}), length);
  calibration_ = lengths_of(rows_.calibration);
  evaluation_ = lengths_of(rows_.evaluation);
}

void JobData::choose_training_rows(Log& log, TokenRows rows, int64_t length) {
  const std::set<TokenRow> held_out(rows_.evaluation.begin(), rows_.evaluation.end());
  std::erase_if(rows, [&](const TokenRow& row) {
    return held_out.contains({row.begin(), row.begin() + std::min(length, std::ssize(row))});
  });
  const auto singles = std::erase_if(rows, [](const TokenRow& row) { return row.size() == 1; });
  if (rows.empty())
    throw InputError("{} leaves no row of two tokens or more to train on.", options_.dataset);
  if (singles > 0)
    log.note("Left out {} of one token, with nothing to predict.",
             count_of(static_cast<int64_t>(singles), "row"));
  settle_rows(log, rows, length, "Training on");
  training_ = lengths_of(rows);
  rows_.training = std::move(rows);
}

int64_t JobData::assume_rows(const Model& model) {
  const int64_t length =
      row_length(model, options_.dataset.empty() ? kSelf : options_.dataset, options_.seq_len);
  const int64_t samples = options_.samples.value_or(kDefaultSamples);
  calibration_.assign(needs_.calibrates ? samples : 0, length);
  training_.assign(needs_.trains ? samples : 0, length);
  evaluation_.assign(options_.eval_samples, length);
  return length;
}

void JobData::plan_sampling(Job& job, const Model& model) {
  const int64_t length = assume_rows(model);
  try {
    sampling_.emplace(job.backend, model, length);
  } catch (const InputError& error) {
    if (!options_.dry_run) throw;
    return job.log.warn("{}", error.what());
  }
  job.log.note(
      "The model writes its own data, with seed {}: {} of {} to {} on, and {} to evaluate on.",
      options_.seed, count_of(drawn(), "row"), count_of(length, "token"),
      needs_.trains ? "train" : "calibrate", evaluation_.size());
}

double JobData::cost() const {
  return sampling_ ? sampling_->cost(drawn() + std::ssize(evaluation_)) : 0;
}

int64_t JobData::memory() const {
  return sampling_ ? sampling_->memory(drawn() + std::ssize(evaluation_)) : 0;
}

JobRows JobData::take(Job& job) {
  if (!sampling_) return std::move(rows_);
  JobRows rows{sampling_->run(job, drawn(), std::ssize(evaluation_), options_.seed)};
  if (needs_.trains) rows.training = rows.calibration;
  if (!needs_.calibrates) rows.calibration.clear();
  return rows;
}

}  // namespace burnish
