#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "formats/scheme.h"
#include "stats/hessian.h"

namespace burnish {

/// Linear layers that read the same input, to be quantized together.
struct StageProblem {
  std::string name;             // The first layer's, for messages.
  std::vector<Tensor> weights;  // [out, in], each of a weight type.
  Scheme scheme;
  const Hessian* hessian = nullptr;  // Of the input, if the algorithm needs data. Finite.
};

/// A way of choosing codes and scales. It knows neither families nor formats.
struct Algorithm {
  std::string_view name;  // For `--method`.
  bool needs_data = false;
  /// One result for each weight. Any fallback is a warning in `log`.
  std::vector<QuantizedWeight> (*quantize)(Backend& backend, const StageProblem& problem, Log& log);
};

const Algorithm& rtn_algorithm();
const Algorithm& gptq_algorithm();

/// In any letter case. Throws InputError with the valid names.
const Algorithm& find_algorithm(const std::string& name);

}  // namespace burnish
