#pragma once

#include "check/findings.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// Plans a repaired copy of a checkpoint that has no ruinous finding.
class RepairPlan {
 public:
  /// `checkpoint` is the damaged source's checkpoint, opened again. `damaged` must outlive this
  /// object. Throws InputError if the layers cannot be written without loss.
  RepairPlan(const Source& damaged, const LayerIndex& layer_index, Checkpoint checkpoint,
             const Findings& findings, Log& log);
  RepairPlan(const RepairPlan&) = delete;
  RepairPlan& operator=(const RepairPlan&) = delete;

  /// The damaged source, with any wrong scales corrected as they are read.
  [[nodiscard]] const Source& source() const { return source_; }
  [[nodiscard]] const Plan& plan() const { return plan_; }

  /// The weights whose values change.
  [[nodiscard]] const std::vector<std::string>& rescaled() const { return rescaled_; }
  /// The cost of each repair that changes the size of the checkpoint.
  [[nodiscard]] const std::map<Repair, std::string>& costs() const { return costs_; }

 private:
  std::shared_ptr<const StoredWeights> open_corrected(const Source& damaged,
                                                      const LayerIndex& layer_index,
                                                      Checkpoint checkpoint);
  void describe_costs(const Findings& findings);

  std::vector<Flaw> flaws_;  // The flaws in the config's lists, which are already reported.
  std::vector<std::string> rescaled_;
  Source source_;
  Plan plan_;
  std::map<Repair, std::string> costs_;
};

}  // namespace burnish
