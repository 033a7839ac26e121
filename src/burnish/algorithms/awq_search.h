#pragma once

#include "algorithms/smoothing.h"
#include "model/layers/block.h"

namespace burnish {

/// Chooses among a smoother's proposals for one stage, by running the attention or the MLP that it
/// starts with each of them.
class AwqSearch {
 public:
  /// For one sequence: the block itself, and then once for each candidate and for the baseline.
  static double cost(const BlockSpec& block, int64_t length);

  /// `changed` has the index in the stage of each of a proposal's weights. `stages` must outlive
  /// this.
  AwqSearch(const std::vector<Stage>& stages, size_t stage, std::vector<size_t> changed,
            std::vector<SmoothingCandidate> proposals);

  /// `input` is what the stage prepared from `batch`.
  void observe(Backend& backend, const Batch& batch, const Tensor& input);

  [[nodiscard]] bool is_open() const { return proposals_.size() > 1; }
  /// Adds the other ranks' errors.
  void merge(Ranks& ranks) { errors_ = ranks.totals(errors_); }

  /// The first of those with the least squared error so far.
  [[nodiscard]] const std::vector<float>& winner() const;

 private:
  Tensor finish(Backend& backend, const Batch& batch, std::vector<Tensor> outputs) const;

  const std::vector<Stage>& stages_;
  size_t stage_;
  std::vector<size_t> changed_;
  std::vector<SmoothingCandidate> proposals_;
  std::vector<double> errors_;
};

}  // namespace burnish
