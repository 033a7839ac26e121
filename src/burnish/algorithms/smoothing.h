#pragma once

// Smoothing makes a stage easier to quantize by moving a factor s_j from each input channel into
// the weights that read it: x W^T = (x / s) (W s)^T.

#include "algorithms/stats/columns.h"
#include "algorithms/stats/hessian.h"
#include "quant/schemes/scheme.h"

namespace burnish {

struct SmoothingOptions {
  enum class Duo { kNever, kAlways, kBoth };

  float strength = 0.5;    // SmoothQuant's alpha.
  int candidates = 20;     // AWQ's n_grid.
  Duo duo = Duo::kAlways;  // AWQ's duo_scaling: whether candidates also depend on the weights.
};

struct SmoothingProblem {
  /// Replaces the factors of each set of tied columns by their geometric mean.
  [[nodiscard]] std::vector<float> tied(std::vector<float> factors) const;

  std::vector<Tensor> weights;  // F32 [out, in].
  const ColumnStats& inputs;
  SmoothingOptions options;

  // These three members are set only for a smoother with `simulates_quantization`.
  const Hessian* hessian = nullptr;
  Scheme scheme;
  DType dtype = DType::kF32;  // The weight type in which the layers will be quantized.

  std::optional<Scheme> input_scheme;
  std::span<const int32_t> ties;  // Columns with the same number share one factor. May be empty.
  /// Whether the layers feed attention or an activation, so that their own output error is only a
  /// proxy.
  bool feeds_nonlinearity = false;
};

/// One choice of smoothing factors. The input is divided by them, and each is positive.
struct SmoothingCandidate {
  /// The most candidates that a smoother may return.
  static constexpr int kMaxCount = 4;

  std::vector<float> factors;
  /// The scaled, fake-quantized weights. Set only if there are several candidates.
  std::vector<Tensor> weights;
};

struct Smoother {
  std::string_view name;
  /// Whether the method simulates the quantization that follows. If so, it applies only to stages
  /// that will be quantized.
  bool simulates_quantization = false;
  /// Returns the candidates. If there are several, the caller takes the one that changes the output
  /// of the attention or MLP least.
  std::vector<SmoothingCandidate> (*propose)(Backend& backend, const SmoothingProblem& problem);
  /// Whether a subset of the samples is enough. The caller then measures how much of the candidate
  /// to apply.
  bool uses_sample_subset = false;
};

extern const Smoother kAwqSmoother;
extern const Smoother kSmoothQuantSmoother;
extern const Smoother kLogEqualizationSmoother;
/// The smoother that goes with algorithms that set `uses_reference`.
extern const Smoother kEqualizer;

}  // namespace burnish
