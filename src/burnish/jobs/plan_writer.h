#pragma once

#include "jobs/job.h"
#include "recipe/plan.h"

namespace burnish {

/// The safetensors files of a plan, apart from the tensors that a driver computes. The ranks divide
/// the work, and each writes straight into the same files.
class PlanWriter {
 public:
  /// All arguments but the folder must outlive this.
  PlanWriter(Job& job, const Source& source, const Plan& plan, fs::path folder)
      : job_(job), source_(source), plan_(plan), folder_(std::move(folder)) {}

  /// Of both steps.
  static double cost(const Plan& plan);

  /// Writes all that is copied, decoded or stored sparse. The rest goes to the result.
  TensorSink begin();
  /// Opens the files as anyone's would be opened, by their config, and reads them through.
  Source read_back();

 private:
  Job& job_;
  const Source& source_;
  const Plan& plan_;
  fs::path folder_;
  std::optional<CheckpointWriter> writer_;
};

/// Throws InputError for the first NaN or infinity among a checkpoint's weights, biases and scales.
void check_values(Job& job, const Checkpoint& checkpoint);
double checking_cost(const std::vector<TensorInfo>& tensors);

}  // namespace burnish
