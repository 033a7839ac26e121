#pragma once

#include "data/job_data.h"
#include "model/memory.h"
#include "pipeline/output/output.h"
#include "pipeline/planning/plan.h"
#include "pipeline/steps/trainer.h"

namespace burnish {

/// What a job will take of time, memory and disk, from headers and the sizes of its rows. The steps
/// follow one another, and each reuses the memory of the last.
class ResourceEstimate {
 public:
  /// `data` may be null. The arguments must outlive this, and the rows must not have been taken.
  ResourceEstimate(Job& job, const Source& source, const JobData* data = nullptr);

  /// A `course` goes with a plan that trains. With `fits`, the step starts by measuring for --fit,
  /// and the plan stands in for the one that is then chosen.
  void add_step(const Plan& plan, const TrainingRun* training_run = nullptr, bool fits = false);
  /// One that stores the last step's output, or the source, in a sparse format.
  void add_storage();

  [[nodiscard]] int64_t peak_memory() const;
  /// The most hidden states that wait on disk at a time.
  [[nodiscard]] int64_t spilled_bytes() const;
  /// These throw MachineError, with what is needed, unless the job fits.
  void require_memory() const;
  void require_space(Output& output) const;

  /// Gives the job a shelf for that step.
  void open_activation_cache(size_t step) const;

 private:
  [[nodiscard]] int64_t shelved_in_memory(const memory::MemoryEstimate& step) const;
  /// One walk is for the Fisher matrices, for --fit, or for both.
  memory::MemoryEstimate expect_backward_walk(bool needs_fisher, bool fits);
  void add_output(int64_t bytes);

  Job& job_;
  const Source& source_;
  const JobData* data_;
  std::vector<memory::MemoryEstimate> steps_;
  int64_t around_steps_ = 0;  // What sampling and scoring hold.
  int64_t last_output_ = 0;
  int64_t outputs_ = 0;  // The most that are on disk at once.
  int64_t checkpoints_ = 0;
};

}  // namespace burnish
