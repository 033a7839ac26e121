// --fit: chooses a scheme for each layer from its sensitivity, and then quantizes.

#include "pipeline/quantization/sensitivity.h"
#include "pipeline/steps/quantize_step.h"

namespace burnish {
namespace {

// Until the sensitivities are known, the plan has the largest scheme that fits in every layer.
class FitStep final : public QuantizeStep {
 public:
  FitStep(const FitRequest& fit, const JobRequest& request)
      : QuantizeStep({}, request), fit_(request.options, fit, request.source, request.log) {}

  StepSummary plan(const StepInput& input) override {
    const bool is_final = request().options.dry_run;
    if (is_final)
      log().note("--fit chooses from weights and data, so this plan has one scheme throughout.");
    Log silent;
    StepSummary summary = plan_recipe(fit_.uniform(), input, is_final ? log() : silent);
    summary.provisional = !is_final;
    summary.data.calibrates = true;
    summary.data.pads_narrow_text = summary.data.pads_narrow_text || fit_.algorithm().is_own();
    summary.identity = {{"the schemes that --fit may choose", Json::array_of(fit_.schemes())}};
    return summary;
  }

  StepSummary finish_plan(StepContext& context) override {
    Job& job = context.job;
    const Source& source = request().source;
    Figures& losses = job.journal.state().sensitivities;
    if (losses.empty()) {
      losses = measure_losses(job, *source.model, fit_, context.samples.calibration,
                              request().options.seed, fisher_listeners(job, *source.model));
      job.journal.maybe_commit();
    }
    const Recipe best = fit_.best(losses);
    context.output.replace_recipe(best.text);
    return plan_recipe(best, {source}, log());
  }

  [[nodiscard]] StepEstimate estimate(const EstimateInput& input) const override {
    const Model& model = *request().source.model;
    input.context.memory.expect_factoring();
    return estimate_with(input, StepEstimate{sensitivity_cost(model), {sensitivity_memory(model)}});
  }

 private:
  Fit fit_;
};

}  // namespace

std::unique_ptr<Step> make_step(const FitRequest& fit, const JobRequest& request) {
  return std::make_unique<FitStep>(fit, request);
}

}  // namespace burnish
