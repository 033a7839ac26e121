#pragma once

#include "model/memory.h"
#include "pipeline/calibration/activations.h"

namespace burnish {

/// Takes rows through the language model and a gradient back, with one block in memory at a time.
/// Each block's inputs wait on the job's shelf in between.
///
/// The gradient is that of the loss on tokens that are drawn from the model's own predictions. Its
/// second moment is the curvature of the KL divergence from the model.
class BackwardPass {
 public:
  /// What is to be learned on the way back.
  class Listener {
   public:
    virtual ~Listener() = default;

    virtual void open(int64_t index) = 0;
    /// For each linear layer of that block and each batch: its input, and the gradient by its
    /// output.
    virtual void hear(const std::string& layer, const Tensor& input, const Tensor& gradient) = 0;
    /// Once all of this rank's rows have been through it.
    virtual void close(int64_t index, Block& block) = 0;
  };

  /// The job and the model must outlive this.
  BackwardPass(Job& job, const Model& model) : job_(job), model_(model) {}

  /// The ranks share the first 16,384 tokens or so of the `rows`, which are enough for such
  /// moments.
  void run(std::span<const Sample> rows, uint64_t seed,
           const std::vector<Listener*>& listeners) const;

  /// For rows of those lengths. The listeners hold so many bytes for a block.
  static double cost(const Model& model, const std::vector<int64_t>& lengths, int ranks);
  static memory::MemoryEstimate memory(WorkSizes sizes, const Model& model,
                                       const std::vector<int64_t>& lengths, int ranks,
                                       int64_t held);

 private:
  /// The gradient by each batch of the last block's output.
  [[nodiscard]] std::vector<Tensor> predict(std::span<const Sample> rows, const Activations& stream,
                                            uint64_t seed) const;

  Job& job_;
  const Model& model_;
};

}  // namespace burnish
