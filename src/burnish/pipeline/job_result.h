#pragma once

#include "data/job_data.h"
#include "pipeline/planning/plan.h"
#include "pipeline/resume/job_state.h"

namespace burnish {

struct PrunedModule {
  std::string name;
  Sparsity sparsity;
  std::string_view pruner;  // The name of the one-shot method, if there is one.
  int64_t weights = 0;

  [[nodiscard]] bool is_pruned_in_training() const { return pruner.empty(); }
};

/// What is known of a step once it is planned.
struct StepSummary {
  const Plan* output = nullptr;  // Null if the layout depends on the values of the weights.
  DataNeeds data;
  std::vector<std::string> methods;     // The names of its pruner, edits or training, in order.
  std::vector<std::string> algorithms;  // The names of its quantization algorithms.
  std::vector<std::string> schemes;
  int64_t group_size = -1;
  std::vector<SelectorMatch> selectors;
  std::vector<PrunedModule> pruned;
  std::string recipe;             // The equivalent YAML, if the step came from flags.
  Json::Members identity;         // What decides the result, besides the recipe and the flags.
  std::string checkpoint_prefix;  // The start of the names of its training checkpoints, if any.
  bool smooths = false;
  /// Whether the step may calibrate each expert on its own tokens, unless the user says otherwise.
  bool suits_routed_tokens = false;
  bool drops_experts = false;  // The step copies all other tensors as they are.
  bool provisional = false;    // `Step::finish_plan` will replace the plan.
};

/// The result of the steps that have run so far.
struct JobResult {
  /// `save` returns the members that steps change, for the resume state. `restore` reads them.
  [[nodiscard]] Json::Members save() const;
  void restore(const Json& saved);

  CompressResult summary;
  Json reports = Json::object({});  // Extra files for the output, by name.
};

/// Fills in the summary's `schemes`, `algorithms` and `group_size`.
void describe_schemes(const Recipe& recipe, const Plan& plan, StepSummary& summary);
/// The part of a result that follows from the plans alone, before any sparse storage.
CompressResult describe_steps(std::span<const StepSummary> steps, const Source& source);
/// Sets the result's `encodings`, `quantized_layers` and `bits_per_weight` from a plan.
void count_encodings(const Plan& plan, CompressResult& result);
/// Adds the layers' errors and the experts' token counts, from the resume states of all ranks.
void add_measurements(Ranks& ranks, const JobState& state, CompressResult& result);

}  // namespace burnish
