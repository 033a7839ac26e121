#pragma once

#include "pipeline/calibration/backward_pass.h"
#include "pipeline/planning/quantization_plan.h"

namespace burnish {

/// The Fisher matrices of the layers whose algorithm `needs_fisher`, each summed over this rank's
/// samples. They are kept in the job's activation cache.
class FisherMatrices final : public BackwardPass::Listener {
 public:
  /// The matrices are known after a BackwardPass with this listener. The job and the model must
  /// outlive it.
  FisherMatrices(Job& job, const Model& model, const QuantizationPlan& plan);

  /// Returns a layer's matrices, summed over the ranks. All ranks must call it, once for each
  /// layer.
  Fisher take(const std::string& layer);

  /// The memory for the current block, and the cached bytes for all blocks on each rank.
  static memory::MemoryEstimate memory(const Model& model);

 private:
  struct Entry {
    std::vector<float> rows;            // A 0/1 mask of the output channels, or empty for all.
    std::vector<Transform> transforms;  // The plan's rotations of the layer's output.
    Fisher fisher;
  };

  void open(int64_t index) override;
  void add_gradient(const std::string& layer, const Tensor& input, const Tensor& gradient) override;
  void close(int64_t index, Block& block) override;

  Job& job_;
  const Model& model_;
  std::map<std::string, Entry> layers_;
};

}  // namespace burnish
