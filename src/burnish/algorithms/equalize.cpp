// The columns of a group share one step, although an error costs more in some than in others. These
// factors give those a finer grid, and even out the columns' own sizes. They are milder than AWQ's,
// since the sweep makes up for much of an active column's error anyway.

#include "algorithms/smoothing.h"
#include "algorithms/solvers/least_squares.h"
#include "ops/ops.h"

namespace burnish {
namespace {

constexpr float kMostFactor = 16;
// A column whose inputs are this many times too large, and whose weights as many times too small,
// has only been rescaled. Undoing that costs nothing, and so may go far beyond `kMostFactor`.
constexpr float kLeastRescaling = 4;
constexpr float kMostRescaling = 1 << 14;

// The power of an input's size that moves into the weights. The coarser the inputs' own scales are,
// the more it pays to rid them of outliers.
float strength_for(const std::optional<Scheme>& inputs) {
  if (!inputs || (inputs->grid.floating && inputs->grid.bits == 8)) return 0.2F;
  if (inputs->grid.scaling == Scaling::kNested) return 0.25F;
  return inputs->grid.floating ? 0.35F : 0.5F;
}

// Of each column, once every row has the same size.
std::vector<float> column_squares(Backend& backend, const std::vector<Tensor>& weights) {
  ColumnStats columns;
  for (const Tensor& weight : weights) {
    std::vector<float> units = mean_squares_of_rows(backend, weight);
    for (float& unit : units) unit = std::isnormal(unit) ? 1 / std::sqrt(unit) : 0;
    columns.add(backend, ops::scale(backend, weight, units, {}));
  }
  return columns.mean_squares();
}

// Against the typical one.
std::vector<float> relative(std::vector<float> squares) {
  const float typical = typical_of(squares);
  for (float& square : squares) square /= typical;
  return squares;
}

// A column that was quiet here need not be so on other text.
float with_floor(float square) { return (square + 0.25F) / 1.25F; }

// From a column's relative mean squares.
float rescaling_of(float input, float weight) {
  const float factor = std::sqrt(input * weight > 1 ? 1 / weight : input);
  return factor < kLeastRescaling ? 1 : std::min(factor, kMostRescaling);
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
    factors.push_back(undone * std::clamp(factor, 1 / kMostFactor, kMostFactor));
  }
  return {{problem.tied(factors)}};
}

}  // namespace

const Smoother& equalizer() {
  static constexpr Smoother kSmoother{.name = "equalize", .propose = propose, .subsamples = true};
  return kSmoother;
}

}  // namespace burnish
