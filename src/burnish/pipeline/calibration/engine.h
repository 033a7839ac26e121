#pragma once

// An engine supplies the inputs of a block's linear layers. Statistics and solvers see nothing else
// of the model, so they do not depend on what runs its forward pass. SequentialCalibrator builds
// the engines: `run` the forward engine, and `run_with_reference` the reference engine.

#include <set>

#include "algorithms/solvers/sweep_steps.h"
#include "algorithms/stats/error_correlation.h"
#include "execution/context.h"
#include "model/layers/block_spec.h"
#include "model/layers/transforms.h"

namespace burnish {

/// The input of one stage for one batch. A stage is a group of linear layers that read the same
/// input, such as q, k and v.
struct LayerInput {
  Tensor values;  // [tokens, features], before any online rotation.
  /// The length of each sample in the batch. An expert's input may hold only some of their tokens.
  std::vector<int64_t> lengths;
  Tensor reference;  // The dense model's input of the same stage, if that was requested.
  /// For the `output_stage` only: the dense model's residual stream minus the compressed model's.
  Tensor output_error;
  std::vector<float> token_weights;  // The weight of each token's error. It may be empty.
};

struct Engine {
  struct Request {
    std::set<size_t> stages;
    std::set<size_t> with_reference;  // The `stages` that also need LayerInput::reference.
    std::function<void(size_t stage, const LayerInput& input)> on_input;
  };

  Backend& backend;               // It sums the statistics, in the precision of the inputs.
  std::vector<StageSpec> stages;  // The stages of the block.
  bool experts_see_all_tokens = true;
  /// Runs all of this rank's samples, and reports each input of the requested stages. It is called
  /// once for each group of stages whose statistics fit in memory together.
  std::function<void(const Request& request)> supply;
  /// The stage whose error is measured at its output. Other errors are measured at inputs.
  std::optional<size_t> output_stage;
};

/// Collects statistics of one stage's input, and then solves for the stage's layers.
class StageTask {
 public:
  virtual ~StageTask() = default;

  /// Whether the task needs to see the input at all.
  [[nodiscard]] virtual bool observes() const { return true; }
  [[nodiscard]] virtual bool needs_hessian() const = 0;
  /// The online rotation that the layers apply to their input. Statistics are taken after it.
  [[nodiscard]] virtual std::optional<Transform> transform() const { return std::nullopt; }
  /// Whether the task needs an ErrorCorrelation, and so the dense model's activations.
  [[nodiscard]] virtual bool uses_reference() const { return false; }
  /// The cost of `solve`, in the units of model/cost.h.
  [[nodiscard]] virtual double cost() const = 0;

  /// `input` is already transformed. `lengths` is as in LayerInput.
  virtual void observe(const Tensor& input, std::span<const int64_t> lengths) = 0;
  /// Adds what the other ranks have observed.
  virtual void merge() = 0;
  /// Runs on one rank. Unless `queue` is null, column sweeps may be deferred to it.
  virtual void solve(const CalibrationStats& statistics, SweepQueue* queue) = 0;
  /// Runs on every rank after the solves, to broadcast the `owner`'s result. It may change the
  /// block.
  virtual void share(int owner) = 0;
};
using StageTasks = std::map<size_t, StageTask*>;  // By the index of the stage.

/// Collects the tasks' statistics from the engine, and divides their solves among the ranks by
/// cost. Experts are calibrated in groups whose Hessians fit in memory, with one pass over the data
/// for each group.
void solve_stages(Context& context, const Engine& engine, const StageTasks& tasks);

/// The most floats that a block's Hessians take at once. Error correlations take as many again.
int64_t hessian_floats(const BlockSpec& block);

}  // namespace burnish
