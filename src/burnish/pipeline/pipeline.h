#pragma once

#include <deque>

#include "pipeline/resource_estimate.h"
#include "pipeline/steps/step.h"

namespace burnish {

/// A recipe as a list of steps: pruning, training and the edits between them, then the remaining
/// edits with all quantization, and last sparse storage.
class Pipeline {
 public:
  /// Plans each step once, from the headers that the step before it will write. Throws InputError
  /// if a step does not suit them.
  explicit Pipeline(const JobRequest& request);
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  [[nodiscard]] const std::vector<StepSummary>& steps() const { return summaries_; }
  /// The data that all the steps need together.
  [[nodiscard]] DataNeeds data_needs() const;
  /// The recipe to save beside the output.
  [[nodiscard]] std::string recipe_text() const;
  /// The part of the result that is known before any step runs.
  [[nodiscard]] CompressResult describe() const;
  /// What each runtime will make of the output, for a dry run.
  [[nodiscard]] std::vector<RuntimeSupport> runtimes() const;

  [[nodiscard]] ResourceEstimate estimate(Job& job, const JobData& data) const;

  /// Runs the steps that no earlier run has finished. Call it once, inside `Output::run_resumable`.
  /// Returns the result and the checkpoint that the last step wrote.
  std::pair<JobResult, Source> run(Job& job, const JobSamples& samples, Output& output,
                                   const ResourceEstimate& estimate);

 private:
  template <typename Settings>
  void add(const Settings& settings);
  [[nodiscard]] Source planned_output(const Plan& plan, const Source& input) const;
  /// The checkpoint that the final step was planned for.
  [[nodiscard]] const Source& last_input() const {
    return planned_inputs_.empty() ? request_.source : planned_inputs_.back();
  }
  /// The modules that the first `count` steps prune.
  [[nodiscard]] PrunedStructures pruned_by(size_t count) const;
  void require_gpu_support();
  double check_pruned(Context& context, size_t index, const Source& before,
                      const Source& after) const;

  std::set<std::string> logged_;
  Log log_;  // It passes each message on once, since several steps may give it.
  JobRequest request_;
  std::vector<std::unique_ptr<Step>> steps_;
  std::vector<StepSummary> summaries_;
  std::deque<Source> planned_inputs_;    // The headers of each checkpoint between two steps.
  std::optional<Source> running_input_;  // The real input of the step that is running.
};

}  // namespace burnish
