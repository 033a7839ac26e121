#pragma once

#include "pipeline/calibration/backward_pass.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// The Fisher matrices of the layers that a plan's algorithm senses, each summed over this rank's
/// rows. They wait on the job's shelf.
class FisherMatrices final : public BackwardPass::Listener {
 public:
  /// They are known once this has listened to a walk. The job and the model must outlive it.
  FisherMatrices(Job& job, const Model& model, const Plan& plan);

  /// Once for each layer, on all the ranks, which then have the sum.
  Fisher take(const std::string& layer);

  /// What is held for the block that is open, and what waits for all of them on each rank.
  static memory::MemoryEstimate memory(const Model& model);

 private:
  struct Sensed {
    std::vector<float> rows;            // A 1 for each that is coupled, or nothing for all.
    std::vector<Transform> transforms;  // That the plan gives the layer's outputs.
    Fisher fisher;
  };

  void open(int64_t index) override;
  void hear(const std::string& layer, const Tensor& input, const Tensor& gradient) override;
  void close(int64_t index, Block& block) override;

  Job& job_;
  const Model& model_;
  std::map<std::string, Sensed> layers_;
};

}  // namespace burnish
