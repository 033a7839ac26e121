#pragma once

#include "burnish/dataset.h"
#include "data/companion.h"
#include "data/self_sampling.h"

namespace burnish {

/// The flags that choose a job's rows.
struct DataOptions {
  /// Throws InputError for what is wrong whatever the model.
  void check() const;

  std::string dataset;
  DatasetOptions reading;
  std::optional<int64_t> samples;  // To calibrate on or, in a job that only trains, to train on.
  std::optional<int64_t> seq_len;
  int64_t eval_samples = 0;
  uint64_t seed = 0;
  bool dry_run = false;
};

struct DataNeeds {
  bool calibrates = false;
  bool trains = false;
  int64_t widest_solved = 0;  // The most inputs of a layer that has a Hessian.
  bool images = false;        // For calibration.
  bool variety = false;       // Narrow calibration text gets synthetic rows.
};

/// No row to evaluate on is among the others, if JobData `has_held_out_rows`. Each to train on
/// predicts something.
struct JobSamples : Split {
  /// `calibration` without the synthetic rows.
  [[nodiscard]] Samples given() const;

  Samples training;
  std::vector<size_t> synthetic;  // The positions of such rows in `calibration`, in order.
};

/// The rows that a job calibrates on, trains on and is measured on. A file is read and checked at
/// once. A model's own text is heavy work, so only its size is known until `take`. A dry run reads
/// no file.
class JobData {
 public:
  /// The model must be there if data is needed or a dataset is named.
  JobData(Context& context, Companion& companion, const std::optional<Model>& model,
          DataNeeds needs, DataOptions options);

  /// These include any synthetic rows, and `given_lengths` does not.
  [[nodiscard]] const std::vector<int64_t>& calibration_lengths() const { return calibration_; }
  [[nodiscard]] const std::vector<int64_t>& given_lengths() const { return given_; }
  [[nodiscard]] const std::vector<int64_t>& training_lengths() const { return training_; }
  [[nodiscard]] const std::vector<int64_t>& evaluation_lengths() const { return evaluation_; }

  /// Otherwise it evaluates on rows that it has fitted, which can show only that a model is ruined.
  [[nodiscard]] bool has_held_out_rows() const { return !evaluation_.empty() && !reuses_rows_; }

  /// Of each image, until `take`. A dry run knows of none.
  [[nodiscard]] std::vector<int64_t> calibration_patches() const {
    return patches_of(rows_.calibration);
  }
  [[nodiscard]] std::vector<int64_t> evaluation_patches() const {
    return patches_of(rows_.evaluation);
  }

  [[nodiscard]] bool empty() const { return drawn() + evaluation_.size() == 0; }

  /// What the rows themselves take in memory.
  [[nodiscard]] int64_t row_bytes() const;
  /// Of all that decides the rows to calibrate and train on, until `take`.
  [[nodiscard]] std::string fingerprint() const;

  /// What `take` costs, and the bytes that it holds.
  [[nodiscard]] double cost() const;
  [[nodiscard]] int64_t memory() const;
  /// Call it once.
  JobSamples take(Context& context, const SavedSamples& saved);

 private:
  [[nodiscard]] int64_t drawn() const {
    return std::max(std::ssize(calibration_), std::ssize(training_));
  }
  void choose_rows(Context& context, Companion& companion, const Model& model);
  void add_variety(Context& context, const Model& model);
  void choose_training_rows(Context& context, Samples rows, LengthLimit limit);
  /// As many and as long as the options allow. Returns that length.
  int64_t assume_rows(const Model& model);
  void plan_sampling(Context& context, const Model& model);

  DataNeeds needs_;
  DataOptions options_;
  std::vector<int64_t> calibration_;
  std::vector<int64_t> given_;
  std::vector<int64_t> training_;
  std::vector<int64_t> evaluation_;
  JobSamples rows_;
  bool reuses_rows_ = false;
  std::optional<SelfSampling> sampling_;
};

}  // namespace burnish
