#pragma once

#include "model/layers/sublayer_kind.h"

namespace burnish {

/// Gated DeltaNet (arXiv 2412.06464), which keeps a state of fixed size in place of a KV cache.
struct DeltaNetSpec : SublayerKind {
  std::vector<LinearSpec> projections;
  Columns queries;
  Columns keys;
  Columns values;
  Columns gates;
  /// These layers read the same input as `projections`, and give each head's beta and decay.
  std::vector<LinearSpec> controls;
  Columns betas;
  Columns decays;
  LinearSpec output;
  DeltaShape shape;
  NormSpec norm;            // Normalises each head's result.
  int64_t kernel_size = 0;  // The width of the causal convolution over queries, keys and values.
  Intervals channels;       // This rank's channels of the convolution.
  Interval heads;           // This rank's value heads.

  [[nodiscard]] std::string name() const { return parent_module(output); }

  void outline(Outline& outline) const override;
  [[nodiscard]] SublayerCost cost(int64_t length) const override;
  [[nodiscard]] bool can_shard(int64_t rank_count) const override {
    return shape.key_heads % rank_count == 0;
  }
  [[nodiscard]] std::shared_ptr<SublayerKind> shard(const Ranks& ranks) const override;
  void add_vllm_splits(TensorParallelLayout& layout) const override;
  [[nodiscard]] std::string missing_gradients() const override { return "DeltaNet in " + name(); }
  [[nodiscard]] const char* layer_type() const override { return "linear_attention"; }
};

}  // namespace burnish
