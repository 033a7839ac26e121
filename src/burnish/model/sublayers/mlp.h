#pragma once

#include "model/layers/sublayer_kind.h"

namespace burnish {

/// Computes output(activation(gate) * up_activation(up)), or output(activation(gate)) without `up`.
struct MlpSpec : SublayerKind {
  std::vector<LinearSpec> projections;
  Columns gate;
  std::optional<Columns> up;
  LinearSpec output;
  Activation activation;
  Activation up_activation = Activation::kIdentity;

  /// Declares two stages: the projections, and the output layer.
  void outline(Outline& outline) const override;
  [[nodiscard]] SublayerCost cost(int64_t length) const override;
  [[nodiscard]] bool can_shard(int64_t rank_count) const override {
    return output.inputs >= rank_count;
  }
  [[nodiscard]] std::shared_ptr<SublayerKind> shard(const Ranks& ranks) const override;
  void add_vllm_splits(TensorParallelLayout& layout) const override {
    layout.add(projections, output);
  }
};

}  // namespace burnish
