#pragma once

#include "burnish/compress.h"
#include "jobs/self_sampling.h"
#include "recipe/plan.h"

namespace burnish {

/// The rows that a compression calibrates on and is measured on. A file is read and checked at
/// once. A model's own text is heavy work, so only its size is known until `take`. A dry run reads
/// no file.
class CompressData {
 public:
  /// The model must be there if the plan calibrates or a dataset is named.
  CompressData(Job& job, const std::optional<Model>& model, const Plan& plan,
               const CompressOptions& options);

  [[nodiscard]] const std::vector<int64_t>& calibration_lengths() const { return calibration_; }
  [[nodiscard]] const std::vector<int64_t>& evaluation_lengths() const { return evaluation_; }

  [[nodiscard]] bool empty() const { return calibration_.empty() && evaluation_.empty(); }

  /// What `take` costs, and the bytes that it holds.
  [[nodiscard]] double cost() const;
  [[nodiscard]] int64_t memory() const;
  /// Call it once.
  Split take(Job& job);

 private:
  void choose_rows(Job& job, const Model& model, const CompressOptions& options, bool calibrates);
  /// As many and as long as the options allow. Returns that length.
  int64_t assume_rows(const Model& model, const CompressOptions& options, bool calibrates);
  void plan_sampling(Job& job, const Model& model, const CompressOptions& options, bool calibrates);

  std::vector<int64_t> calibration_;
  std::vector<int64_t> evaluation_;
  Split rows_;
  std::optional<SelfSampling> sampling_;
  uint64_t seed_;
};

}  // namespace burnish
