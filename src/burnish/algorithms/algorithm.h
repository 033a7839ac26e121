#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "algorithms/solvers/column_sweep.h"
#include "algorithms/solvers/scales.h"
#include "algorithms/stats/error_correlation.h"
#include "algorithms/stats/fisher.h"

namespace burnish {

/// Linear layers that read the same input, to be quantized together.
struct StageProblem {
  [[nodiscard]] ScaleSearcher searcher(size_t index) const {
    return {params[index], weights[index].dtype(), weights[index].columns(), signs};
  }

  std::string name;                 // The name of the first layer, for messages.
  std::vector<Tensor> weights;      // Each is [out, in], in BF16, F16 or F32.
  std::vector<QuantParams> params;  // The scales and zero points that each weight's observer chose.
  bool signs = false;               // Whether scales may be negative.

  // The remaining members are set only if the algorithm needs data.
  CalibrationStats statistics;  // The Hessian is finite.
  SweepOptions sweep;
  std::vector<bool> pruned;     // Whether each weight's zeros must stay zero.
  std::vector<Fisher> fishers;  // One per weight, if the algorithm `needs_fisher`.
  SweepQueue* queue = nullptr;  // If set, the results are complete only once it has finished.
};

/// A method that chooses the quantized values of weights. It knows no model family and no format.
struct Algorithm {
  std::string_view name;      // The value of --method.
  std::string_view modifier;  // The name of the recipe modifier.
  bool needs_data = false;    // If false, any range of output channels can be quantized alone.
  /// Returns one result for each weight. A fallback to a simpler method is a warning in `log`.
  std::vector<QuantizedWeight> (*quantize)(Backend& backend, const StageProblem& problem, Log& log);
  /// A recipe may set the problem's `sweep` with GPTQ's keys, such as `dampening_frac`.
  bool takes_sweep_options = false;
  /// The algorithm searches for scales itself, unless output channels share a scale.
  bool searches_scales = false;
  /// The stages of a block are solved in order, each on the inputs that the quantized model gives
  /// it, and corrected towards the dense model's reference activations.
  bool uses_reference = false;
  /// The algorithm to use where Fisher matrices are unavailable. It is null if none are needed.
  const Algorithm* fallback_without_gradients = nullptr;

  [[nodiscard]] bool needs_fisher() const { return fallback_without_gradients != nullptr; }
  /// Whether the algorithm is Burnish's own, so that its result need not match llm-compressor's.
  [[nodiscard]] bool is_own() const { return searches_scales; }
  /// The algorithm to use for a layer that has no calibration data.
  [[nodiscard]] const Algorithm& without_data() const;
};

/// Lists the algorithms in the order of --help.
std::vector<const Algorithm*> all_algorithms();

/// These algorithms are defaults or fallbacks.
extern const Algorithm kRtnAlgorithm;
extern const Algorithm kGptqAlgorithm;
extern const Algorithm kSearchAlgorithm;
extern const Algorithm kRefineAlgorithm;
extern const Algorithm kDistillAlgorithm;

}  // namespace burnish
