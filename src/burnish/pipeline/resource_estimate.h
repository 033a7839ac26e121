#pragma once

#include "pipeline/steps/step.h"

namespace burnish {

/// Estimates a job's time, memory and disk space from headers and the lengths of its samples. The
/// steps run one after another, and each reuses the memory of the last.
class ResourceEstimate {
 public:
  /// `data` may be null, and `JobData::take` must not have been called. The arguments must outlive
  /// this object.
  ResourceEstimate(Job& job, const Source& source, const JobData* data = nullptr);

  /// Adds a step's own needs, and the needs of writing its output and of encoding any images.
  void add_step(const StepSummary& summary, StepEstimate step);

  /// The size of the last step's output, or of the source if there is no step yet.
  [[nodiscard]] int64_t output_bytes() const;
  [[nodiscard]] int64_t training_steps() const { return training_steps_; }
  [[nodiscard]] int64_t peak_memory() const;
  /// The most bytes of hidden states that are on disk at a time.
  [[nodiscard]] int64_t spilled_bytes() const;
  /// Each throws MachineError, saying how much is needed, unless the job fits.
  void require_memory() const;
  void require_space(Output& output) const;

  /// Gives the job an activation cache with the memory that the step leaves free.
  void open_activation_cache(size_t step) const;

 private:
  [[nodiscard]] int64_t cached_in_memory(const memory::MemoryEstimate& step) const;

  Job& job_;
  const Source& source_;
  const JobData* data_;
  std::vector<memory::MemoryEstimate> steps_;
  int64_t around_steps_ = 0;  // The memory of self-sampling and of evaluation.
  int64_t last_output_ = 0;
  int64_t outputs_ = 0;  // The most bytes of outputs that are on disk at once.
  int64_t checkpoints_ = 0;
  int64_t training_steps_ = 0;
};

}  // namespace burnish
