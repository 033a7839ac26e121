#pragma once

#include "model/memory.h"
#include "pipeline/calibration/activations.h"

namespace burnish {

/// Runs samples forward through the language model and a gradient backward, with one block in
/// memory at a time. Each block's inputs are kept in the job's activation cache.
///
/// The loss is the cross-entropy on tokens that are sampled from the model's own predictions. The
/// second moment of its gradient is the Fisher matrix: the curvature of the KL divergence from the
/// model.
class BackwardPass {
 public:
  /// Collects statistics during the backward pass. `open` and `close` bracket each block.
  class Listener {
   public:
    virtual ~Listener() = default;

    virtual void open(int64_t index) = 0;
    /// Called for each linear layer and batch, with the layer's input and the gradient of its
    /// output.
    virtual void add_gradient(const std::string& layer, const Tensor& input,
                              const Tensor& gradient) = 0;
    /// Called once all of this rank's samples have been through the block.
    virtual void close(int64_t index, Block& block) = 0;
  };

  /// The job and the model must outlive this object.
  BackwardPass(Job& job, const Model& model) : job_(job), model_(model) {}

  /// Uses about the first 16,384 tokens of the samples, which are enough for second moments. The
  /// ranks divide them.
  void run(std::span<const Sample> samples, uint64_t seed,
           const std::vector<Listener*>& listeners) const;

  /// Estimates for samples of the given lengths. `held` is the listeners' memory for one block.
  static double cost(const Model& model, const std::vector<int64_t>& lengths, int ranks);
  static memory::MemoryEstimate memory(WorkSizes sizes, const Model& model,
                                       const std::vector<int64_t>& lengths, int ranks,
                                       int64_t held);

 private:
  /// Returns the gradient with respect to the last block's output, for each batch.
  [[nodiscard]] std::vector<Tensor> predict(std::span<const Sample> samples,
                                            const Activations& activations, uint64_t seed) const;

  Job& job_;
  const Model& model_;
};

}  // namespace burnish
