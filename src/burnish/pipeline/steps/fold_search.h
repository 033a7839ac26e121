#pragma once

#include "algorithms/awq_search.h"
#include "pipeline/calibration/sequential_calibrator.h"
#include "pipeline/planning/plan.h"
#include "pipeline/steps/fold_trial.h"

namespace burnish {

/// Finds the set that a layer is quantized in, or null.
using SetFinder = std::function<const Plan::Set*(const std::string& layer)>;

/// The factors of one fold: a smoother's proposals, and a contest if there are several.
class FoldSearch final : public StageTask {
 public:
  /// The block's weights are F32. All arguments must outlive this.
  FoldSearch(Job& job, const Plan::Smooth& edit, const Fold& fold, Block& block,
             const std::vector<StageSpec>& stages, const SetFinder& set_of);

  [[nodiscard]] bool needs_hessian() const override { return edit_.smoother->looks_ahead; }
  [[nodiscard]] double cost() const override { return smoothing_cost(edit_, fold_, stages_); }

  void observe(const Batch& /*batch*/, const Tensor& input) override {
    columns_.add(job_.backend, input);
  }
  void merge() override { columns_.merge(job_.ranks); }
  void solve(const CalibrationStats& statistics, SweepQueue* queue) override;
  void share(int owner) override;

  /// Once it has been shared.
  AwqSearch& awq_search() { return *awq_search_; }
  /// Once it has been shared: a task that decides how much of the winner's factors to keep. Null if
  /// there is nothing to decide.
  FoldTrial* open_trial();
  /// The factors to fold, after the contest and any trial.
  [[nodiscard]] const std::vector<float>& factors() const {
    return trial_ ? trial_->factors() : awq_search_->winner();
  }

  static double smoothing_cost(const Plan::Smooth& edit, const Fold& fold,
                               const std::vector<StageSpec>& stages);

 private:
  Job& job_;
  const Plan::Smooth& edit_;
  const Fold& fold_;
  Block& block_;
  const std::vector<StageSpec>& stages_;
  const Plan::Set* set_ = nullptr;
  std::vector<const Linear*> linears_;  // That the smoother is to consider.
  std::vector<size_t> changed_;         // Their indices in their stages.
  std::vector<FoldTrial::Reader> quantized_;
  ColumnStats columns_;
  std::vector<SmoothingCandidate> proposals_;
  std::optional<AwqSearch> awq_search_;
  std::optional<FoldTrial> trial_;
};

}  // namespace burnish
