#pragma once

#include "burnish/dataset.h"
#include "data/companion.h"
#include "data/self_sampling.h"

namespace burnish {

/// The flags that choose a job's samples.
struct DataOptions {
  /// Throws InputError for options that are wrong whatever the model.
  void check() const;

  std::string dataset;
  DatasetOptions reading;
  /// The number of calibration samples, or of training samples in a job that only trains.
  std::optional<int64_t> samples;
  std::optional<int64_t> seq_len;
  int64_t eval_samples = 0;
  uint64_t seed = 0;
  bool dry_run = false;
};

struct DataNeeds {
  bool calibrates = false;
  bool trains = false;
  int64_t widest_solved = 0;      // The largest input width of a layer that has a Hessian.
  bool images = false;            // Whether calibration needs images.
  bool pads_narrow_text = false;  // Whether short or repetitive text gets synthetic samples.
};

/// A job's samples. If JobData::has_held_out_samples is true, no evaluation sample is among the
/// others. Every training sample has at least one token to predict.
struct JobSamples : Split {
  /// Returns `calibration` without the synthetic samples.
  [[nodiscard]] Samples given() const;

  Samples training;
  std::vector<size_t> synthetic;  // The positions of synthetic samples in `calibration`, in order.
};

/// Provides the samples that a job calibrates, trains and evaluates on. A dataset is read and
/// checked at once, except in a dry run. Generating the dataset "self" is heavy work, so only its
/// size is known until `take`.
class JobData {
 public:
  /// `model` must be set if the job needs data or names a dataset.
  JobData(Context& context, Companion& companion, const std::optional<Model>& model,
          DataNeeds needs, DataOptions options);

  /// `calibration_lengths` includes any synthetic samples, and `given_lengths` does not.
  [[nodiscard]] const std::vector<int64_t>& calibration_lengths() const { return calibration_; }
  [[nodiscard]] const std::vector<int64_t>& given_lengths() const { return given_; }
  [[nodiscard]] const std::vector<int64_t>& training_lengths() const { return training_; }
  [[nodiscard]] const std::vector<int64_t>& evaluation_lengths() const { return evaluation_; }

  /// If false, the job evaluates on samples that it has fitted, which can show only that a model is
  /// ruined.
  [[nodiscard]] bool has_held_out_samples() const {
    return !evaluation_.empty() && !reuses_samples_;
  }

  /// The number of patches in each image. Valid until `take`, and empty in a dry run.
  [[nodiscard]] std::vector<int64_t> calibration_patches() const {
    return patches_of(samples_.calibration);
  }
  [[nodiscard]] std::vector<int64_t> evaluation_patches() const {
    return patches_of(samples_.evaluation);
  }

  [[nodiscard]] bool empty() const { return drawn() + evaluation_.size() == 0; }

  /// The memory that the samples themselves take.
  [[nodiscard]] int64_t row_bytes() const;
  /// Identifies everything that determines the calibration and training samples. Valid until
  /// `take`.
  [[nodiscard]] std::string fingerprint() const;

  /// The estimated cost of `take`, and the bytes of memory that it needs.
  [[nodiscard]] double cost() const;
  [[nodiscard]] int64_t memory() const;
  /// Returns the samples, and generates them first for the dataset "self". Call it only once.
  JobSamples take(Context& context, const SavedSamples& saved);

 private:
  [[nodiscard]] int64_t drawn() const {
    return std::max(std::ssize(calibration_), std::ssize(training_));
  }
  void choose_samples(Context& context, Companion& companion, const Model& model);
  void add_variety(Context& context, const Model& model);
  void choose_training_samples(Context& context, Samples samples, LengthLimit limit);
  /// Assumes as many and as long samples as the options allow. Returns their length.
  int64_t assume_samples(const Model& model);
  void plan_sampling(Context& context, const Model& model);

  DataNeeds needs_;
  DataOptions options_;
  std::vector<int64_t> calibration_;
  std::vector<int64_t> given_;
  std::vector<int64_t> training_;
  std::vector<int64_t> evaluation_;
  JobSamples samples_;
  bool reuses_samples_ = false;
  std::optional<SelfSampling> sampling_;
};

}  // namespace burnish
