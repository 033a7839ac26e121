#pragma once

#include "model/layers/routing.h"
#include "model/sublayers/mlp.h"

namespace burnish {

/// Nemotron's routed experts work in a narrower space, between these two layers.
struct LatentLayers {
  LinearSpec down;
  LinearSpec up;
};

/// In Gemma 4, the router, the shared expert and the routed experts each normalise the residual
/// stream in their own way, and the two outputs are normalised before they are added.
struct BranchNorms {
  std::string
      router_gain;  // The name of a tensor. The router's input is also divided by sqrt(width).
  NormSpec shared_input;
  NormSpec shared_output;
  NormSpec routed_input;
  NormSpec routed_output;
};

/// A mixture of experts. Each rank runs some whole routed experts, and a shard of the shared one.
struct ExpertsSpec : SublayerKind {
  std::string name;  // Such as "model.layers.0.mlp.experts".
  LinearSpec router;
  RoutingRule rule;
  /// The name of a tensor that is added to the scores only for choosing experts. It may be empty.
  std::string choice_bias;
  /// In hash routing, a tensor of [vocabulary, top_k] that gives each token's experts by its id.
  std::optional<TensorInfo> hash_table;
  std::vector<MlpSpec> experts;
  int64_t first = 0;                      // The model's number for `experts[0]` on this rank.
  std::optional<MlpSpec> shared;          // The shared expert, which runs on every token.
  std::optional<LinearSpec> shared_gate;  // Its sigmoid multiplies the shared expert's output.
  /// The name of a tensor with a factor for each expert's output. It may be empty.
  std::string output_scales;
  std::optional<LatentLayers> latent;
  std::optional<BranchNorms> branch_norms;  // The sublayer then has no `pre_norm`.

  void outline(Outline& outline) const override;
  [[nodiscard]] SublayerCost cost(int64_t length) const override;
  [[nodiscard]] bool can_shard(int64_t rank_count) const override {
    return !shared || shared->can_shard(rank_count);
  }
  [[nodiscard]] std::shared_ptr<SublayerKind> shard(const Ranks& ranks) const override;
  void add_vllm_splits(TensorParallelLayout& layout) const override;
};

}  // namespace burnish
