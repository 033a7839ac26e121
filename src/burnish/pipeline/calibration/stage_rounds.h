#pragma once

#include "pipeline/calibration/sequential_calibrator.h"

namespace burnish {

/// Gathers what some of a block's tasks need, and shares out their solves among the ranks. That is
/// one round, unless experts' Hessians have to take turns in memory.
class StageRounds {
 public:
  /// If they aim, the `closing` stage has its gaps measured at its output. All arguments must
  /// outlive this.
  StageRounds(Job& job, const SequentialCalibrator& walk, const StageTasks& tasks,
              std::optional<size_t> closing = std::nullopt);

  [[nodiscard]] const std::vector<std::vector<size_t>>& rounds() const { return rounds_; }

  /// Returns the stages to watch.
  std::set<size_t> open(const std::vector<size_t>& round);
  /// Whether `gather` needs a gap for that stage. Of those that share an input, one does.
  [[nodiscard]] bool correlations(size_t stage) {
    return gathers(stage) && input_of(stage).correlation;
  }

  /// `given`, after any turn that the stage's layers make.
  [[nodiscard]] Tensor transformed(size_t stage, const Tensor& given) const;
  /// Shows the task its input, and returns that as it was turned.
  Tensor show(const Batch& batch, size_t stage, const Tensor& given) const;
  void gather(size_t stage, const Tensor& x, const Tensor& gap = {});

  void solve(const std::vector<size_t>& round);
  /// After the last round.
  void share() const;

 private:
  // Several stages may read it.
  struct Input {
    std::optional<Hessian> hessian;
    std::optional<ErrorCorrelation> correlation;
    int64_t tokens = 0;
    size_t observer = 0;  // The stage at which it is seen.
    size_t readers = 0;
    bool feeds_experts = false;
  };

  [[nodiscard]] bool is_routed(size_t stage) const;
  Input& input_of(size_t stage);
  [[nodiscard]] bool gathers(size_t stage) { return input_of(stage).observer == stage; }

  Job& job_;
  Backend& backend_;  // The walk's.
  std::vector<StageSpec> stages_;
  const StageTasks& tasks_;
  std::optional<size_t> closing_;
  std::map<std::tuple<bool, size_t, bool>, Input> inputs_;
  std::vector<std::vector<size_t>> rounds_{1};
  std::map<size_t, int> owners_;
};

/// The most floats that a block's Hessians take at once. Drifts take as many again.
int64_t hessian_floats(const BlockSpec& block);

}  // namespace burnish
