#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "algorithms/solvers/column_sweep.h"
#include "algorithms/solvers/scales.h"
#include "algorithms/stats/error_correlation.h"
#include "algorithms/stats/fisher.h"

namespace burnish {

/// For an algorithm that learns.
struct TuningOptions {
  int64_t steps = 200;
  int64_t batch_size = 8;      // Rows in each.
  std::optional<double> rate;  // Of the first. Unset: 1 / steps.

  bool operator==(const TuningOptions&) const = default;
};

/// Linear layers that read the same input, to be quantized together.
struct StageProblem {
  [[nodiscard]] ScaleSearcher searcher(size_t index) const {
    return {params[index], weights[index].dtype(), weights[index].columns(), signs};
  }

  std::string name;                 // The first layer's, for messages.
  std::vector<Tensor> weights;      // [out, in], each of a weight type.
  std::vector<QuantParams> params;  // For each weight, as its observer chose them.
  bool signs = false;               // Whether runtimes would take negative scales.

  // If the algorithm needs data.
  CalibrationStats statistics;  // Its Hessian is finite.
  SweepOptions sweep;
  std::vector<bool> pruned;     // For each weight: whether its zeros must stay.
  std::vector<Fisher> fishers;  // For each weight, if the algorithm senses.
  SweepQueue* queue = nullptr;  // Its sweeps may wait there, and the results with them.
};

/// A way of choosing codes. It knows neither families nor formats.
struct Algorithm {
  std::string_view name;      // For --method.
  std::string_view modifier;  // For a recipe.
  bool needs_data = false;    // If not, it must treat each slab of rows on its own.
  /// One result for each weight. Any fallback is a warning in `log`.
  /// Null if it learns, which takes the whole block: see algorithms/auto_round.h.
  std::vector<QuantizedWeight> (*quantize)(Backend& backend, const StageProblem& problem, Log& log);
  bool damps = false;   // A recipe may set the problem's `sweep`, by GPTQ's keys.
  bool places = false;  // It chooses scales of its own, where a part is one row high.
  /// It takes the stages in turn, each on the inputs that it will really get, and with their drift.
  bool uses_reference = false;
  /// If it needs the gradients of the dense model's predictions: the same without those.
  const Algorithm* fallback_without_gradients = nullptr;

  [[nodiscard]] bool needs_fisher() const { return fallback_without_gradients != nullptr; }
  [[nodiscard]] bool is_blockwise() const { return quantize == nullptr; }
  /// Whether it is one of Burnish's own, whose result need not match llm-compressor's.
  [[nodiscard]] bool is_own() const { return places && !is_blockwise(); }
  /// What stands in for it in a layer whose inputs it cannot have.
  [[nodiscard]] const Algorithm& without_data() const;
};

/// In the order in which a user is told of them.
std::vector<const Algorithm*> all_algorithms();

/// The defaults, and those that stand in for others.
const Algorithm& rtn_algorithm();
const Algorithm& gptq_algorithm();
const Algorithm& search_algorithm();
const Algorithm& refine_algorithm();
const Algorithm& distill_algorithm();

}  // namespace burnish
