#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "solvers/min_max.h"
#include "stats/hessian.h"

namespace burnish {

/// Linear layers that read the same input, to be quantized together.
struct StageProblem {
  std::string name;             // The first layer's, for messages.
  std::vector<Tensor> weights;  // [out, in], each of a weight type.
  Scheme scheme;
  const Hessian* hessian = nullptr;  // Of the input, if the algorithm needs data. Finite.
  /// For each weight, the `whole` of `fit_min_max`. May be empty.
  std::vector<Range> ranges;

  [[nodiscard]] Placements min_max(Backend& backend, size_t index) const {
    return fit_min_max(backend, weights[index], scheme,
                       ranges.empty() ? std::nullopt : std::optional(ranges[index]));
  }
};

/// A way of choosing codes and scales. It knows neither families nor formats.
struct Algorithm {
  std::string_view name;    // For `--method`.
  bool needs_data = false;  // If not, it must treat each slab of rows on its own.
  /// One result for each weight. Any fallback is a warning in `log`.
  std::vector<QuantizedWeight> (*quantize)(Backend& backend, const StageProblem& problem, Log& log);
};

const Algorithm& rtn_algorithm();
const Algorithm& gptq_algorithm();

/// In any letter case. Throws InputError with the valid names.
const Algorithm& find_algorithm(const std::string& name);

}  // namespace burnish
