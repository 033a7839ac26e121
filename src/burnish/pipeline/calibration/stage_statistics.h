#pragma once

#include "pipeline/calibration/sequential_calibrator.h"

namespace burnish {

/// Accumulates the statistics for some of a block's tasks, and divides their solves among the
/// ranks. The stages form one group, unless the experts' Hessians do not fit in memory together.
/// For each group, call `open`, run the data through `observe` and `accumulate`, and call `solve`.
class StageStatistics {
 public:
  /// The error of `last_stage` is measured at its output, on the residual stream, and that of other
  /// stages at their inputs. All arguments must outlive this object.
  StageStatistics(Job& job, const SequentialCalibrator& calibrator, const StageTasks& tasks,
                  std::optional<size_t> last_stage = std::nullopt);

  [[nodiscard]] const std::vector<std::vector<size_t>>& groups() const { return groups_; }

  /// Allocates the group's statistics, and returns the stages whose inputs must be observed.
  std::set<size_t> open(const std::vector<size_t>& group);
  /// Whether `accumulate` needs the `error` against the reference for a stage. Among stages that
  /// share an input, only one does.
  [[nodiscard]] bool correlations(size_t stage) {
    return accumulates(stage) && input_of(stage).correlation;
  }

  /// Applies the online rotation of the stage's layers, if they have one.
  [[nodiscard]] Tensor transformed(size_t stage, const Tensor& given) const;
  /// Shows the task its transformed input, and returns that input.
  Tensor observe(const Batch& batch, size_t stage, const Tensor& given) const;
  void accumulate(size_t stage, const Tensor& x, const Tensor& error = {});

  void solve(const std::vector<size_t>& group);
  /// Gives every rank the results. Call it after the last group.
  void share() const;

 private:
  // The statistics of one input, which several stages may read.
  struct Input {
    std::optional<Hessian> hessian;
    std::optional<ErrorCorrelation> correlation;
    int64_t tokens = 0;
    size_t observer = 0;  // The stage at which the input is accumulated.
    size_t readers = 0;
    bool feeds_experts = false;
  };

  [[nodiscard]] bool is_routed(size_t stage) const;
  Input& input_of(size_t stage);
  [[nodiscard]] bool accumulates(size_t stage) { return input_of(stage).observer == stage; }

  Job& job_;
  Backend& backend_;  // The calibrator's backend, in its precision.
  std::vector<StageSpec> stages_;
  const StageTasks& tasks_;
  std::optional<size_t> last_stage_;
  std::map<std::tuple<bool, size_t, bool>, Input> inputs_;
  std::vector<std::vector<size_t>> groups_{1};
  std::map<size_t, int> owners_;
};

/// The most floats that a block's Hessians take at once. Error correlations take as many again.
int64_t hessian_floats(const BlockSpec& block);

}  // namespace burnish
