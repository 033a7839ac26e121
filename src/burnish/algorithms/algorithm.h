#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "solvers/scales.h"
#include "stats/hessian.h"

namespace burnish {

/// For algorithms that round one column after another.
struct SweepOptions {
  double damping = 0.01;     // As a share of the Hessian's mean diagonal.
  bool active_first = true;  // Otherwise from the first column to the last.

  bool operator==(const SweepOptions&) const = default;
};

/// Linear layers that read the same input, to be quantized together.
struct StageProblem {
  std::string name;                    // The first layer's, for messages.
  std::vector<Tensor> weights;         // [out, in], each of a weight type.
  std::vector<Placements> placements;  // For each weight, as its observer chose them.
  const Hessian* hessian = nullptr;    // Of the input, if the algorithm needs data. Finite.
  SweepOptions sweep;
};

/// A way of choosing codes. It knows neither families nor formats.
struct Algorithm {
  std::string_view name;
  bool needs_data = false;  // If not, it must treat each slab of rows on its own.
  /// One result for each weight. Any fallback is a warning in `log`.
  std::vector<QuantizedWeight> (*quantize)(Backend& backend, const StageProblem& problem, Log& log);
};

const Algorithm& rtn_algorithm();
const Algorithm& gptq_algorithm();

}  // namespace burnish
