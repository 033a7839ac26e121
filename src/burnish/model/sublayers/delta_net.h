#pragma once

#include "model/sublayers/recurrent.h"

namespace burnish {

/// Gated DeltaNet (arXiv 2412.06464), which keeps a state of fixed size in place of a KV cache.
/// With a decay for each key channel, it is Kimi's delta attention (arXiv 2510.26692).
struct DeltaNetSpec : SublayerKind {
  /// The first `main_layers` of these read the input as one stage, and any next ones as another.
  /// Each of the last ones is the second half of a low-rank projection, and reads the output of the
  /// layer that `low_rank_sources` gives.
  std::vector<LinearSpec> projections;
  int64_t main_layers = 0;
  std::vector<size_t> low_rank_sources;
  Columns queries;
  Columns keys;
  Columns values;
  Columns gates;
  Columns betas;
  Columns decays;
  LinearSpec output;
  RecurrenceShape shape;
  ConvolutionSpec convolution;  // Runs over the queries, keys and values.
  TensorInfo a_log;             // It has one value for each head.
  std::string dt_bias;          // It has one value for each decay.
  /// If it is set, a log decay is this times a sigmoid, in place of a negative softplus.
  std::optional<float> min_log_decay;
  NormSpec norm;  // Normalises each head's result.
  Activation gate_activation = Activation::kSilu;
  Interval heads;  // This rank's value heads.

  [[nodiscard]] std::string name() const { return parent_module(output); }

  void outline(Outline& outline) const override;
  [[nodiscard]] SublayerCost cost(int64_t length) const override;
  [[nodiscard]] bool can_shard(int64_t rank_count) const override {
    return shape.key_heads % rank_count == 0;
  }
  [[nodiscard]] std::shared_ptr<SublayerKind> shard(const Ranks& ranks) const override;
  void add_vllm_splits(TensorParallelLayout& layout) const override;
  [[nodiscard]] const char* layer_type() const override { return "linear_attention"; }
};

}  // namespace burnish
