#pragma once

// A job is a list of steps, each of which writes one checkpoint from the one before. Each kind of
// step has a file in this folder. That file defines, for the part of the Recipe with the step's
// settings:
//
//   std::unique_ptr<Step> make_step(const Settings& settings, const JobRequest& request);
//
// The Settings are the types in Recipe::Step, and FitRequest, a list of SparseStorage, or the
// Recipe itself for its quantizations.

#include "data/job_data.h"
#include "model/memory.h"
#include "pipeline/job_result.h"
#include "pipeline/output/output.h"
#include "pipeline/output/plan_writer.h"
#include "pipeline/planning/pruning_plan.h"
#include "training/settings.h"

namespace burnish {

/// What the user asked a job to do. Everything here must outlive the steps.
struct JobRequest {
  const CompressOptions& options;
  const Recipe& recipe;
  const Source& source;  // The input of the first step.
  const TrainingSettings& training;
  const std::optional<Model>& teacher;  // It is opened after planning, and before any estimate.
  Log& log;                             // For the messages of planning.
};

/// What a step is planned for.
struct StepInput {
  const Source& source;  // The headers of the step's input, which may not have been written yet.
  size_t index;
  const Plan* previous;     // The last planned output before this step, or null.
  PrunedStructures pruned;  // What the earlier steps prune.
};

/// What estimates are based on, besides the headers of the job's source.
struct EstimateInput {
  Context& context;
  const JobData& data;
  std::vector<int64_t> lengths;  // The calibration samples' lengths, if the step calibrates.
  int64_t input_bytes;           // The size of the checkpoint that the step reads.
};

/// What a step needs beyond writing its planned output.
struct StepEstimate {
  double cost = 0;  // In the units of model/cost.h.
  memory::MemoryEstimate memory;
  int64_t checkpoint_bytes = 0;  // The disk space for training checkpoints.
  int64_t training_steps = 0;
};

/// What a step runs with.
struct StepContext {
  Job& job;
  const JobSamples& samples;
  Output& output;
  PlanWriter writer{job};
};

class Step {
 public:
  explicit Step(const JobRequest& request) : request_(request) {}
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  virtual ~Step() = default;

  /// Plans from headers, before any step has run. Throws InputError if the step cannot work.
  virtual StepSummary plan(const StepInput& input) = 0;
  /// Is called if `plan` returned a provisional summary, as --fit does, whose schemes depend on
  /// data. Returns the final summary. It runs before any step does, also when a job resumes.
  virtual StepSummary finish_plan(StepContext& /*context*/) {
    throw std::logic_error("the plan is final");
  }

  /// Returns the cost, memory and disk space of `run`. Memory that the step holds until the job
  /// ends is not part of the result, but is set aside in `input.context.memory`.
  [[nodiscard]] virtual StepEstimate estimate(const EstimateInput& input) const = 0;

  /// Calls `context.writer.begin`, and writes the tensors that the step computes. Takes the result
  /// of the earlier steps, and returns it updated.
  virtual JobResult run(StepContext& context, const Source& input, JobResult result) = 0;

 protected:
  [[nodiscard]] const JobRequest& request() const { return request_; }
  [[nodiscard]] Log& log() const { return request_.log; }

 private:
  const JobRequest& request_;
};

}  // namespace burnish
