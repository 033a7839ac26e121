#pragma once

#include "algorithms/awq_search.h"
#include "pipeline/calibration/sequential_calibrator.h"
#include "pipeline/planning/quantization_plan.h"
#include "pipeline/quantization/fold_trial.h"

namespace burnish {

/// Returns the set that a layer is quantized in, or null.
using SetFinder = std::function<const Plan::Set*(const std::string& layer)>;

/// Chooses the smoothing factors of one fold. The smoother proposes candidates, and AWQ's search
/// picks one if there are several.
class FoldSearch final : public StageTask {
 public:
  /// The block's weights must be F32. All arguments must outlive this object.
  FoldSearch(Context& context, const SmoothingEdit& edit, const Fold& fold, Block& block,
             const std::vector<StageSpec>& stages, const SetFinder& set_of);

  [[nodiscard]] bool needs_hessian() const override {
    return edit_.smoother->simulates_quantization;
  }
  [[nodiscard]] double cost() const override { return smoothing_cost(edit_, fold_, stages_); }

  void observe(const Tensor& input, std::span<const int64_t> /*lengths*/) override {
    columns_.add(context_.backend, input);
  }
  void merge() override { columns_.merge(context_.ranks); }
  void solve(const CalibrationStats& statistics, SweepQueue* queue) override;
  void share(int owner) override;

  /// The search exists after `share`.
  AwqSearch& awq_search() { return *awq_search_; }
  /// After `share`, returns a task that decides how much of the chosen factors to keep. Returns
  /// null if there is nothing to decide.
  FoldTrial* open_trial();
  /// The factors to fold, after the search and any trial.
  [[nodiscard]] const std::vector<float>& factors() const {
    return trial_ ? trial_->factors() : awq_search_->winner();
  }

  static double smoothing_cost(const SmoothingEdit& edit, const Fold& fold,
                               const std::vector<StageSpec>& stages);

 private:
  Context& context_;
  const SmoothingEdit& edit_;
  const Fold& fold_;
  Block& block_;
  const std::vector<StageSpec>& stages_;
  const Plan::Set* set_ = nullptr;
  std::vector<const Linear*> linears_;  // The layers that the smoother considers.
  std::vector<size_t> changed_;         // The index of each within its stage.
  std::vector<FoldTrial::Reader> quantized_;
  ColumnStats columns_;
  std::vector<SmoothingCandidate> proposals_;
  std::optional<AwqSearch> awq_search_;
  std::optional<FoldTrial> trial_;
};

}  // namespace burnish
