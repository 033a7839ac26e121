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
  if (model && (options_.dataset == kSelf || (options_.dataset.empty() && needs.calibrates)))
    model->require_head("Self-generated data", "Give a --dataset of text or token ids.");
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
    assume_samples(*model);
  } else {
    choose_samples(context, companion, *model);
  }

  if (needs.calibrates && model->spec().tower && !options_.dry_run &&
      calibration_patches().empty()) {
    if (needs.images)
      throw InputError(
          "The recipe calibrates the vision tower, and no sample has an image. Give a --dataset "
          "with images, or add the tower to `ignore`.");
    context.log.note("No sample has an image, so the model is calibrated on text only.");
  }
  const int64_t tokens = std::accumulate(calibration_.begin(), calibration_.end(), int64_t{0});
  if (tokens < 4 * needs.widest_solved) {
    context.log.warn(
        "Only {} for layers with up to {} input channels. Expect a poor fit; more data helps.",
        count_of(tokens, "calibration token"), needs.widest_solved);
  }
  given_ = calibration_;
  if (needs.pads_narrow_text && !samples_.calibration.empty()) add_variety(context, *model);
}

void JobData::add_variety(Context& context, const Model& model) {
  const int64_t missing = missing_variety(samples_.calibration, model.spec());
  if (missing == 0) return;
  const int64_t length =
      std::min(kSyntheticSampleLength, length_limit(model, options_.dataset, std::nullopt).tokens);
  samples_.synthetic =
      add_synthetic_samples(samples_.calibration, model.spec(), missing, length, options_.seed);
  calibration_ = lengths_of(samples_.calibration);
  context.log.note(
      "The calibration text is short or repetitive, so {} are added to keep the model accurate on "
      "other text. More and longer samples give a better result.",
      count_of(std::ssize(samples_.synthetic) * length, "random token"));
}

Samples JobSamples::given() const {
  Samples samples;
  for (size_t i = 0; i < calibration.size(); ++i) {
    if (!std::ranges::binary_search(synthetic, i)) samples.push_back(calibration[i]);
  }
  return samples;
}

void JobData::choose_samples(Context& context, Companion& companion, const Model& model) {
  const auto& [dataset, reading, samples, seq_len, eval_samples, seed, dry_run] = options_;
  const LengthLimit limit = length_limit(model, dataset, seq_len);
  const bool takes_all = needs_.trains && (needs_.calibrates || !samples);
  const int64_t used = needs_.calibrates || needs_.trains ? samples.value_or(kDefaultSamples) : 0;
  // Draw extra samples for evaluation, because some may turn out to be duplicates.
  DrawnSamples drawn =
      read_dataset(context, companion, model, dataset, reading,
                   {.samples = takes_all ? kMaxSamples : used + eval_samples + eval_samples / 2,
                    .length = limit.tokens,
                    .seed = seed});
  const int64_t count = std::ssize(drawn.samples);
  if (used > 0 && samples > count) {
    context.log.warn("--samples is {}, but {} has only {}.", *samples, dataset,
                     count_of(count, "sample"));
  } else {
    context.log.note("{} has {}{}; the seed is {}.", dataset, drawn.total ? "" : "at least ",
                     count_of(drawn.total.value_or(count), "sample"), seed);
  }
  const int64_t trained =
      needs_.trains ? samples.value_or(count - std::min(eval_samples, count / 4)) : 0;
  Samples all = needs_.calibrates && needs_.trains ? drawn.samples : Samples();
  samples_ = {split_samples(std::move(drawn), needs_.calibrates ? samples : trained, eval_samples,
                            limit.tokens)};
  if (needs_.calibrates) finalize_samples(context, samples_.calibration, limit, "Calibrating on");
  if (!samples_.evaluation.empty()) {
    finalize_samples(context, samples_.evaluation, limit, "Evaluating on");
  } else if (eval_samples > 0) {
    context.log.warn(
        "{} has no samples to spare for evaluation, so the result is checked only for severe "
        "damage. Use fewer --samples, or run `burnish eval` on other text.",
        dataset);
  }
  if (needs_.trains)
    choose_training_samples(
        context, needs_.calibrates ? std::move(all) : std::exchange(samples_.calibration, {}),
        limit);
  reuses_samples_ = samples_.evaluation.empty();
  for (const Sample& sample : needs_.calibrates ? samples_.calibration : samples_.training) {
    if (reuses_samples_ && sample.size() > 1 && std::ssize(samples_.evaluation) < eval_samples)
      samples_.evaluation.push_back(sample);
  }
  calibration_ = lengths_of(samples_.calibration);
  evaluation_ = lengths_of(samples_.evaluation);
}

void JobData::choose_training_samples(Context& context, Samples samples, LengthLimit limit) {
  if (!patches_of(samples).empty())
    throw InputError("{} has images, and this version trains on text alone.", options_.dataset);
  const std::set<Sample> held_out(samples_.evaluation.begin(), samples_.evaluation.end());
  std::erase_if(samples, [&](const Sample& sample) {
    return held_out.contains(start_of(sample, limit.tokens));
  });
  const auto without_targets = std::erase_if(samples, [&](const Sample& sample) {
    return Predictions(std::array{start_of(sample, limit.tokens)}, Predictions::kTraining)
        .rows.empty();
  });
  if (samples.empty())
    throw InputError(
        "{} leaves no sample to train on. A sample needs at least two tokens, and a label within "
        "--seq-len.",
        options_.dataset);
  if (without_targets > 0)
    context.log.note("Left out {} with nothing to predict.",
                     count_of(static_cast<int64_t>(without_targets), "sample"));
  finalize_samples(context, samples, limit, "Training on");
  training_ = lengths_of(samples);
  samples_.training = std::move(samples);
}

int64_t JobData::assume_samples(const Model& model) {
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
  const int64_t length = assume_samples(model);
  try {
    sampling_.emplace(context, model, length);
  } catch (const Error& error) {
    if (!options_.dry_run) throw;
    return context.log.warn("{}", error.what());
  }
  context.log.note(
      "The model generates its own data, with seed {}: {} of {} to {} on, and {} to evaluate on.",
      options_.seed, count_of(drawn(), "sample"), count_of(length, "token"),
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
  // The synthetic samples are determined by the other samples and the seed.
  if (!sampling_)
    return burnish::fingerprint(samples_.given()) + burnish::fingerprint(samples_.training);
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
  if (!sampling_) return std::move(samples_);
  JobSamples samples{
      sampling_->run(context, drawn(), std::ssize(evaluation_), options_.seed, saved)};
  if (needs_.trains) samples.training = samples.calibration;
  if (!needs_.calibrates) samples.calibration.clear();
  return samples;
}

}  // namespace burnish
