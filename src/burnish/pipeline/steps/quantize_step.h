#pragma once

#include "pipeline/quantization/block_quantizer.h"
#include "pipeline/steps/step.h"

namespace burnish {

/// Smooths, rotates and quantizes. With only edits, the output is dense.
class QuantizeStep : public Step {
 public:
  QuantizeStep(Recipe recipe, const JobRequest& request)
      : Step(request), recipe_(std::move(recipe)) {}

  StepSummary plan(const StepInput& input) override { return plan_recipe(recipe_, input, log()); }
  [[nodiscard]] StepEstimate estimate(const EstimateInput& input) const override;
  JobResult run(StepContext& context, const Source& input, JobResult result) override;

 protected:
  StepSummary plan_recipe(const Recipe& recipe, const StepInput& input, Log& log);
  /// Estimates the step. A `listener` is the cost and memory of another use of the backward pass,
  /// which then runs even if no algorithm needs Fisher matrices.
  [[nodiscard]] StepEstimate estimate_with(const EstimateInput& input,
                                           const std::optional<StepEstimate>& listener) const;
  /// The listeners with which a backward pass measures the Fisher matrices, if the plan needs them.
  std::vector<BackwardPass::Listener*> fisher_listeners(Job& job, const Model& model);

 private:
  /// Returns the source with its MTP layer as a block, if the recipe quantizes that layer.
  [[nodiscard]] std::optional<Source> with_mtp(const Source& source) const;

  Recipe recipe_;
  QuantizationPlan plan_;
  std::optional<BlockQuantizer> blocks_;
  std::optional<FisherMatrices> fishers_;
};

}  // namespace burnish
