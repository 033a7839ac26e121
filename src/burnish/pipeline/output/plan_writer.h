#pragma once

#include "pipeline/job.h"
#include "pipeline/planning/plan.h"
#include "quant/weights/joined_experts.h"

namespace burnish {

/// Writes the weight files of the journal's next step. The ranks divide the work, and each
/// writes directly into the same files. Call `begin`, `read_back` and `commit` in that order.
class PlanWriter {
 public:
  explicit PlanWriter(Job& job) : job_(job) {}

  /// The cost of `begin` and `read_back`, in the units of model/cost.h.
  static double cost(const Plan& plan);

  /// Writes every tensor that needs no model in memory: copied, decoded and sparse tensors, and
  /// streamed layers. Returns the sink for the remaining tensors, which the caller computes.
  TensorSink begin(const Source& source, const Plan& plan);
  /// Opens the files as any checkpoint is opened, and applies the rules of `burnish check`.
  Source read_back();
  /// Ends the step, and saves the config and `outcome` in the resume state.
  void commit(Json::Members outcome = {});

 private:
  Job& job_;
  fs::path folder_;
  Json config_;
  std::optional<CheckpointWriter> writer_;
  std::optional<ExpertJoiner> joiner_;
};

/// The checkpoint that the journal's last finished step wrote.
Source last_written(Job& job);

/// Reads a whole checkpoint, and returns a fingerprint of its tensors. Throws InputError at the
/// first NaN, or at an infinity in a weight, bias or scale.
std::string check_values(Context& context, const Checkpoint& checkpoint);
/// Like `check_values`, but the fingerprint also covers the config.
std::string fingerprint(Context& context, const Checkpoint& checkpoint);
double checking_cost(const std::vector<TensorInfo>& tensors);

}  // namespace burnish
