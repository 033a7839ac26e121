#pragma once

#include "algorithms/smoothing.h"
#include "model/layers/block.h"

namespace burnish {

/// Chooses among a smoother's candidates for one stage. It runs the attention or MLP that the stage
/// feeds with each candidate, and compares the output with the unquantized one.
class AwqSearch {
 public:
  /// Returns the cost for one sequence: one forward pass of the block, one more for the baseline,
  /// and one for each candidate.
  static double cost(const BlockSpec& block, int64_t length);

  /// `changed` gives the index in the stage of each of a candidate's weights. `stages` must outlive
  /// this object.
  AwqSearch(const std::vector<Stage>& stages, size_t stage, std::vector<size_t> changed,
            std::vector<SmoothingCandidate> candidates);

  /// Adds each candidate's error on one batch. `input` is the stage's input for `batch`.
  void observe(Backend& backend, const Batch& batch, const Tensor& input);

  [[nodiscard]] bool is_open() const { return candidates_.size() > 1; }
  /// Sums the errors over all ranks.
  void merge(Ranks& ranks) { errors_ = ranks.totals(errors_); }

  /// Returns the factors of the first candidate with the least squared error so far.
  [[nodiscard]] const std::vector<float>& winner() const;

 private:
  Tensor finish(Backend& backend, const Batch& batch, std::vector<Tensor> outputs) const;

  const std::vector<Stage>& stages_;
  size_t stage_;
  std::vector<size_t> changed_;
  std::vector<SmoothingCandidate> candidates_;
  std::vector<double> errors_;
};

}  // namespace burnish
