#pragma once

#include "runtimes/runtime_view.h"
#include "runtimes/vllm_kernels.h"

namespace burnish {

/// How vLLM's tensor parallelism splits a model. Without a family, the layers' names decide.
/// Vision towers, routers and heads count as not split, since vLLM can pad or replicate them.
class VllmDivision {
 public:
  explicit VllmDivision(const RuntimeView& view);

  [[nodiscard]] bool is_known() const { return !layout_.heads.empty(); }
  /// Names a size of the model that `ranks` does not divide, such as "9 heads". Returns an empty
  /// string if there is none.
  [[nodiscard]] std::string misfit(int64_t ranks) const;
  /// Sets the rows and columns of `product` to those of one rank's shard of the fused layers.
  void cut(const std::vector<QuantizedLayer>& set, int64_t ranks, VllmShard& product) const;

 private:
  using enum TensorParallelLayout::Axis;

  void describe(const Model& model);
  void guess(const RuntimeView& view);

  TensorParallelLayout layout_;  // Its layers have the checkpoint's names.
};

}  // namespace burnish
