#pragma once

#include "check/findings.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// How to write a copy of a checkpoint that has no ruinous finding, with all the repairs made.
class RepairPlan {
 public:
  /// `checkpoint` is the damaged source's, opened again. That source must outlive this. Throws
  /// InputError if its layers cannot be written without loss.
  RepairPlan(const Source& damaged, const LayerIndex& layer_index, Checkpoint checkpoint,
             const Findings& findings, Log& log);
  RepairPlan(const RepairPlan&) = delete;
  RepairPlan& operator=(const RepairPlan&) = delete;

  /// The damaged one, with any scales mended as they are read.
  [[nodiscard]] const Source& source() const { return source_; }
  [[nodiscard]] const Plan& plan() const { return plan_; }

  /// The weights whose values change.
  [[nodiscard]] const std::vector<std::string>& rescaled() const { return rescaled_; }
  /// What the other repairs cost here, where that is a size.
  [[nodiscard]] const std::map<Repair, std::string>& costs() const { return costs_; }

 private:
  std::shared_ptr<const StoredWeights> mend(const Source& damaged, const LayerIndex& layer_index,
                                            Checkpoint checkpoint);
  void weigh(const Findings& findings);

  std::vector<Flaw> flaws_;  // Those of its lists, which are known already.
  std::vector<std::string> rescaled_;
  Source source_;
  Plan plan_;
  std::map<Repair, std::string> costs_;
};

}  // namespace burnish
