#pragma once

#include "pipeline/job.h"
#include "pipeline/planning/plan.h"
#include "quant/weights/joined_experts.h"

namespace burnish {

/// The safetensors files of a plan, apart from the tensors that a driver computes. The ranks divide
/// the work, and each writes straight into the same files.
class PlanWriter {
 public:
  /// They are those of the journal's next step. All arguments must outlive this.
  PlanWriter(Job& job, const Source& source, const Plan& plan)
      : job_(job), source_(source), plan_(plan), folder_(job.journal.begin_step()) {}

  /// Of both steps.
  static double cost(const Plan& plan);

  /// Writes all that is copied, decoded or stored sparse. The rest goes to the result.
  TensorSink begin();
  /// Opens the files as anyone's would be opened, by their config, and holds them to the rules
  /// of `burnish check`.
  Source read_back();
  /// Ends the step. The state's `outcome` gets these members too.
  void commit(Json::Members outcome = {});

 private:
  Job& job_;
  const Source& source_;
  const Plan& plan_;
  fs::path folder_;
  std::optional<CheckpointWriter> writer_;
  std::optional<ExpertJoiner> joiner_;
};

/// What the journal's last finished step wrote.
Source last_written(Job& job);

/// Reads a checkpoint through, and returns a fingerprint of its tensors. Throws InputError for the
/// first NaN, or infinity among its weights, biases and scales.
std::string check_values(Job& job, const Checkpoint& checkpoint);
/// The same, with the config in the fingerprint.
std::string fingerprint(Job& job, const Checkpoint& checkpoint);
double checking_cost(const std::vector<TensorInfo>& tensors);

}  // namespace burnish
