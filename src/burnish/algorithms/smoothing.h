#pragma once

// Methods that make a stage easier to quantize by moving a factor s_j from each input column into
// the weights that read it: x W^T = (x / s) (W s)^T.

#include "algorithms/stats/columns.h"
#include "algorithms/stats/hessian.h"
#include "quant/schemes/scheme.h"

namespace burnish {

struct SmoothingOptions {
  enum class Duo { kNever, kAlways, kBoth };

  float strength = 0.5;    // SmoothQuant's alpha.
  int candidates = 20;     // AWQ's n_grid.
  Duo duo = Duo::kAlways;  // Whether AWQ's candidates also depend on the weights.
};

struct SmoothingProblem {
  /// Replaces the factors of each set of tied columns by their geometric mean.
  [[nodiscard]] std::vector<float> tied(std::vector<float> factors) const;

  std::vector<Tensor> weights;  // F32 [out, in].
  const ColumnStats& inputs;
  SmoothingOptions options;

  // Only for a method that looks ahead.
  const Hessian* hessian = nullptr;
  Scheme scheme;
  DType dtype = DType::kF32;  // In which the weights will be quantized.

  std::optional<Scheme> input_scheme;
  std::span<const int32_t> ties;  // Columns with the same number get one factor. May be empty.
  /// Whether the layers feed attention or an activation, so that their own error is only a guide.
  bool feeds_nonlinearity = false;
};

/// Factors to divide the input by. Each is positive.
struct SmoothingCandidate {
  /// No method makes more.
  static constexpr int kMaxCount = 4;

  std::vector<float> factors;
  std::vector<Tensor> weights;  // If there are several proposals: as they would be once quantized.
};

struct Smoother {
  std::string_view name;
  /// Whether it tries out the quantization that follows. Then it is only for quantized stages.
  bool looks_ahead = false;
  /// Of several, the caller takes the one that changes the attention's or MLP's output least.
  std::vector<SmoothingCandidate> (*propose)(Backend& backend, const SmoothingProblem& problem);
  /// Some of the rows are enough for it, and a FoldTrial decides how much of its proposal is kept.
  bool subsamples = false;
};

const Smoother& awq_smoother();
const Smoother& smoothquant_smoother();
const Smoother& log_equalization_smoother();
/// The one that comes with an algorithm that aims.
const Smoother& equalizer();

}  // namespace burnish
