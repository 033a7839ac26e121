#pragma once

#include "model/memory.h"
#include "pipeline/calibration/sequential_calibrator.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// What a plan asks of each block.
class BlockSchedule {
 public:
  /// The model and the plan must outlive this.
  BlockSchedule(const Model& model, const Plan& plan);

  /// Null for a layer that stays dense or is streamed, and for a stage with only such.
  [[nodiscard]] const Plan::Set* set_of(const std::string& layer) const;
  [[nodiscard]] const Plan::Set* set_of(const std::vector<LinearSpec>& stage) const;
  [[nodiscard]] const Plan::Set* head() const { return set_of(model_.spec().head.name); }

  /// Whether a pass of its own has to hand the block's output on, once that has been solved.
  [[nodiscard]] bool hands_on(int64_t index) const {
    return solves && !uses_reference && (index + 1 != model_.block_count() || head() != nullptr);
  }
  /// Whether the float model has hidden states to itself, for smoothing or as targets.
  [[nodiscard]] bool runs_apart() const {
    return is_blockwise || uses_reference || (last_smooth != nullptr && (solves || !watches));
  }
  /// Whether those take a pass of their own, since no smoothing or aiming hands them on.
  [[nodiscard]] bool passes_apart() const {
    return runs_apart() && !uses_reference && last_smooth == nullptr;
  }
  /// Of the pass in which the stages are observed, which can stop short if another follows.
  [[nodiscard]] SequentialCalibrator::PassCost watching_cost() const;
  [[nodiscard]] int64_t streams() const { return runs_apart() && watches ? 2 : 1; }

  /// What all that costs, and the most bytes that it holds, given the calibration rows' lengths.
  [[nodiscard]] double cost(const std::vector<int64_t>& lengths) const;
  [[nodiscard]] memory::MemoryEstimate memory(WorkSizes sizes,
                                              const std::vector<int64_t>& lengths) const;

  bool solves;
  bool is_blockwise;
  bool uses_reference;
  bool watches;  // Whether quantizing needs data at all.
  const Plan::Smooth* last_smooth = nullptr;

 private:
  [[nodiscard]] int64_t working_memory(WorkSizes sizes, const BlockSpec& block,
                                       const std::vector<int64_t>& lengths) const;

  const Model& model_;
  const Plan& plan_;
  std::map<std::string, const Plan::Set*> sets_;
};

}  // namespace burnish
