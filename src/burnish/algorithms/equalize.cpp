// Burnish's own smoothing. The columns of a group share one scale, although an error costs more in
// some columns than in others. These factors give the costly columns a finer grid, and even out the
// columns' weight magnitudes. They are milder than AWQ's, because the column sweep already
// compensates for much of an important column's error.

#include "algorithms/smoothing.h"
#include "algorithms/solvers/least_squares.h"
#include "ops/ops.h"

namespace burnish {
namespace {

constexpr float kMaxFactor = 16;
// A column whose inputs are at least this many times too large, and whose weights are too small by
// the same factor, has only been rescaled. Undoing that is free, so it may far exceed kMaxFactor.
constexpr float kMinRescaling = 4;
constexpr float kMaxRescaling = 1 << 14;

// Returns the smoothing strength: the power of an input's magnitude that moves into the weights.
// The coarser the activations' scales are, the more it pays to remove their outliers.
float strength_for(const std::optional<Scheme>& inputs) {
  if (!inputs || (inputs->grid.floating && inputs->grid.bits == 8)) return 0.2F;
  if (inputs->has_global_scale()) return 0.25F;
  return inputs->grid.floating ? 0.35F : 0.5F;
}

// Returns each column's mean square after every row has been normalised.
std::vector<float> column_squares(Backend& backend, const std::vector<Tensor>& weights) {
  ColumnStats columns;
  for (const Tensor& weight : weights) {
    std::vector<float> units = mean_squares_of_rows(backend, weight);
    for (float& unit : units) unit = std::isnormal(unit) ? 1 / std::sqrt(unit) : 0;
    columns.add(backend, ops::scale(backend, weight, units, {}));
  }
  return columns.mean_squares();
}

// Divides the values by their median.
std::vector<float> relative(std::vector<float> squares) {
  const float median = nonzero_median(squares);
  for (float& square : squares) square /= median;
  return squares;
}

// A column that is small in the calibration data may be larger on other text.
float with_floor(float square) { return (square + 0.25F) / 1.25F; }

// Returns the rescaling to undo, given a column's relative mean squares of inputs and weights.
float rescaling_of(float input, float weight) {
  const float factor = std::sqrt(input * weight > 1 ? 1 / weight : input);
  return factor < kMinRescaling ? 1 : std::min(factor, kMaxRescaling);
}

std::vector<SmoothingCandidate> propose(Backend& backend, const SmoothingProblem& problem) {
  const std::vector<float> inputs = relative(problem.inputs.mean_squares());
  const std::vector<float> weights = relative(column_squares(backend, problem.weights));
  const float strength = strength_for(problem.input_scheme);
  std::vector<float> factors;
  for (size_t j = 0; j < inputs.size(); ++j) {
    const float undone = rescaling_of(inputs[j], weights[j]);
    const float factor = std::pow(with_floor(inputs[j] / (undone * undone)), strength / 2) /
                         std::pow(with_floor(weights[j] * (undone * undone)), 0.25F);
    factors.push_back(undone * std::clamp(factor, 1 / kMaxFactor, kMaxFactor));
  }
  return {{problem.tied(factors)}};
}

}  // namespace

constexpr Smoother kEqualizer{.name = "equalize", .propose = propose, .uses_sample_subset = true};

}  // namespace burnish
