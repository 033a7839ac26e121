#include "data/job_data.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "data/dataset.h"
#include "data/fingerprint.h"
#include "data/synthetic_samples.h"

namespace burnish {

void DataOptions::check() const {
  require_range("--samples", samples.value_or(1), 1, kMaxSamples);
  require_range("--eval-samples", eval_samples, 0, kMaxSamples);
  check_dataset(dataset, reading);
}

JobData::JobData(Context& context, Companion& companion, const std::optional<Model>& model,
                 DataNeeds needs, DataOptions options)
    : needs_(needs), options_(std::move(options)) {
  if (model && !model->spec().has_head) {
    if (options_.dataset == kSelf || (options_.dataset.empty() && needs.calibrates))
      model->require_head("Self-generated data", "Give a --dataset of text or token ids.");
    if (!options_.dataset.empty() && std::exchange(options_.eval_samples, 0) > 0)
      context.log.note(
          "The result is not measured, because KL and perplexity need the head's logits.");
  }
  if (!needs.calibrates && !needs.trains) {
    if (options_.samples)
      context.log.note("--samples has no effect, since nothing in this job calibrates.");
    if (options_.dataset.empty()) return;
    if (options_.eval_samples == 0) {
      context.log.note("Nothing uses the dataset in this run.");
      return;
    }
  }
  if (options_.dataset.empty() || options_.dataset == kSelf) {
    plan_sampling(context, *model);
  } else if (options_.dry_run) {
    assume_rows(*model);
  } else {
    choose_rows(context, companion, *model);
  }

  if (needs.calibrates && model->spec().tower && !options_.dry_run &&
      calibration_patches().empty()) {
    if (needs.images)
      throw InputError(
          "The recipe calibrates the vision tower, and no row has an image. Give a --dataset with "
          "images, or add the tower to `ignore`.");
    context.log.note("No row has an image, so only what the model does with text is calibrated.");
  }
  const int64_t tokens = std::accumulate(calibration_.begin(), calibration_.end(), int64_t{0});
  if (tokens < 4 * needs.widest_solved) {
    context.log.warn("Only {} for layers with up to {} inputs. Expect a poor fit; more data helps.",
                     count_of(tokens, "calibration token"), needs.widest_solved);
  }
  given_ = calibration_;
  if (needs.variety && !rows_.calibration.empty()) add_variety(context, *model);
}

void JobData::add_variety(Context& context, const Model& model) {
  const int64_t missing = missing_variety(rows_.calibration, model.spec());
  if (missing == 0) return;
  const int64_t length =
      std::min(kSyntheticRowLength, length_limit(model, options_.dataset, std::nullopt).tokens);
  rows_.synthetic =
      add_synthetic_rows(rows_.calibration, model.spec(), missing, length, options_.seed);
  calibration_ = lengths_of(rows_.calibration);
  context.log.note(
      "The calibration text is short or repetitive, so {} are added to keep the model accurate on "
      "other text. More and longer samples give a better result.",
      count_of(std::ssize(rows_.synthetic) * length, "random token"));
}

Samples JobSamples::given() const {
  Samples rows;
  for (size_t i = 0; i < calibration.size(); ++i) {
    if (!std::ranges::binary_search(synthetic, i)) rows.push_back(calibration[i]);
  }
  return rows;
}

void JobData::choose_rows(Context& context, Companion& companion, const Model& model) {
  const auto& [dataset, reading, samples, seq_len, eval_samples, seed, dry_run] = options_;
  const LengthLimit limit = length_limit(model, dataset, seq_len);
  const bool takes_all = needs_.trains && (needs_.calibrates || !samples);
  const int64_t used = needs_.calibrates || needs_.trains ? samples.value_or(kDefaultSamples) : 0;
  // Some of the rows for evaluation may turn out to be repeats.
  DrawnSamples drawn =
      read_dataset(context, companion, model, dataset, reading,
                   {.rows = takes_all ? kMaxSamples : used + eval_samples + eval_samples / 2,
                    .length = limit.tokens,
                    .seed = seed});
  const int64_t count = std::ssize(drawn.rows);
  if (used > 0 && samples > count) {
    context.log.warn("--samples is {}, but {} has only {}.", *samples, dataset,
                     count_of(count, "row"));
  } else {
    context.log.note("{} has {}{}; the seed is {}.", dataset, drawn.total ? "" : "at least ",
                     count_of(drawn.total.value_or(count), "row"), seed);
  }
  const int64_t trained =
      needs_.trains ? samples.value_or(count - std::min(eval_samples, count / 4)) : 0;
  Samples all = needs_.calibrates && needs_.trains ? drawn.rows : Samples();
  rows_ = {split_samples(std::move(drawn), needs_.calibrates ? samples : trained, eval_samples,
                         limit.tokens)};
  if (needs_.calibrates) finalize_samples(context, rows_.calibration, limit, "Calibrating on");
  if (!rows_.evaluation.empty()) {
    finalize_samples(context, rows_.evaluation, limit, "Evaluating on");
  } else if (eval_samples > 0) {
    context.log.warn(
        "{} has no rows to spare for evaluation, so the result is only checked for ruin. Use "
        "fewer --samples, or `burnish eval` on other text.",
        dataset);
  }
  if (needs_.trains)
    choose_training_rows(
        context, needs_.calibrates ? std::move(all) : std::exchange(rows_.calibration, {}), limit);
  reuses_rows_ = rows_.evaluation.empty();
  for (const Sample& row : needs_.calibrates ? rows_.calibration : rows_.training) {
    if (reuses_rows_ && row.size() > 1 && std::ssize(rows_.evaluation) < eval_samples)
      rows_.evaluation.push_back(row);
  }
  calibration_ = lengths_of(rows_.calibration);
  evaluation_ = lengths_of(rows_.evaluation);
}

void JobData::choose_training_rows(Context& context, Samples rows, LengthLimit limit) {
  if (!patches_of(rows).empty())
    throw InputError("{} has images, and this version trains on text alone.", options_.dataset);
  const auto start_of = [&](const Sample& row) {
    return row.part({0, std::min(limit.tokens, std::ssize(row))});
  };
  const std::set<Sample> held_out(rows_.evaluation.begin(), rows_.evaluation.end());
  std::erase_if(rows, [&](const Sample& row) { return held_out.contains(start_of(row)); });
  const auto idle = std::erase_if(rows, [&](const Sample& row) {
    return Predictions(std::array{start_of(row)}, Predictions::kTraining).rows.empty();
  });
  if (rows.empty())
    throw InputError(
        "{} leaves no row to train on. One needs two tokens or more, and a label within --seq-len.",
        options_.dataset);
  if (idle > 0)
    context.log.note("Left out {} with nothing to predict.",
                     count_of(static_cast<int64_t>(idle), "row"));
  finalize_samples(context, rows, limit, "Training on");
  training_ = lengths_of(rows);
  rows_.training = std::move(rows);
}

int64_t JobData::assume_rows(const Model& model) {
  const int64_t length =
      length_limit(model, options_.dataset.empty() ? kSelf : options_.dataset, options_.seq_len)
          .tokens;
  const int64_t samples = options_.samples.value_or(kDefaultSamples);
  calibration_.assign(needs_.calibrates ? samples : 0, length);
  training_.assign(needs_.trains ? samples : 0, length);
  evaluation_.assign(options_.eval_samples, length);
  return length;
}

void JobData::plan_sampling(Context& context, const Model& model) {
  const int64_t length = assume_rows(model);
  try {
    sampling_.emplace(context, model, length);
  } catch (const Error& error) {
    if (!options_.dry_run) throw;
    return context.log.warn("{}", error.what());
  }
  context.log.note(
      "The model writes its own data, with seed {}: {} of {} to {} on, and {} to evaluate on.",
      options_.seed, count_of(drawn(), "row"), count_of(length, "token"),
      needs_.trains ? "train" : "calibrate", evaluation_.size());
}

int64_t JobData::row_bytes() const {
  int64_t total = 0;
  for (const std::vector<int64_t>* lengths : {&calibration_, &training_, &evaluation_}) {
    for (const int64_t length : *lengths) total += 2 * length * size_of(DType::kI32) + 256;
  }
  return total;
}

std::string JobData::fingerprint() const {
  // The synthetic rows follow from the others and the seed.
  if (!sampling_) return burnish::fingerprint(rows_.given()) + burnish::fingerprint(rows_.training);
  return fmt::format("{} and {} rows of {} from seed {}", drawn(), evaluation_.size(),
                     sampling_->length(), options_.seed);
}

double JobData::cost() const {
  return sampling_ ? sampling_->cost(drawn() + std::ssize(evaluation_)) : 0;
}

int64_t JobData::memory() const {
  return sampling_ ? sampling_->memory(drawn() + std::ssize(evaluation_)) : 0;
}

JobSamples JobData::take(Context& context, const SavedSamples& saved) {
  if (!sampling_) return std::move(rows_);
  JobSamples rows{sampling_->run(context, drawn(), std::ssize(evaluation_), options_.seed, saved)};
  if (needs_.trains) rows.training = rows.calibration;
  if (!needs_.calibrates) rows.calibration.clear();
  return rows;
}

}  // namespace burnish
