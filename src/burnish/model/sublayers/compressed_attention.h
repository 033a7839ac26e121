#pragma once

#include "model/sublayers/indexer.h"

namespace burnish {

/// DeepSeek V4's attention. All heads share one key for each token, which is also the value. A
/// query attends to a sliding window of these, and to pooled keys that compress all the earlier
/// tokens. Every rank runs all of it.
struct CompressedAttentionSpec : SublayerKind {
  LinearSpec query_down;
  NormSpec query_norm;
  LinearSpec query_up;
  LinearSpec keys;
  NormSpec key_norm;
  AttentionShape shape;
  RotarySpec rotary;
  std::string sinks;
  std::optional<KeyPoolingSpec> pooling;
  std::vector<LinearSpec> pooling_layers;  // These give the keys to pool, and their gates.
  /// With an indexer, a query attends only to the pooled keys that it chooses.
  std::optional<IndexerSpec> indexer;
  KeyChoice choice;
  /// This layer is block-diagonal. Each group of its outputs reads one group of heads.
  LinearSpec output_down;
  LinearSpec output;

  void outline(Outline& outline) const override;
  [[nodiscard]] SublayerCost cost(int64_t length) const override;
  void add_vllm_splits(TensorParallelLayout& layout) const override;
  [[nodiscard]] std::vector<LinearSpec> unobserved_linears() const override {
    return {output_down};
  }
};

}  // namespace burnish
