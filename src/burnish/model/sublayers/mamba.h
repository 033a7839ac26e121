#pragma once

#include "model/sublayers/recurrent.h"

namespace burnish {

/// Mamba2 (arXiv 2405.21060). As a recurrence, its C is the queries, its B the keys and its x the
/// values, and its groups are the key heads.
struct MambaSpec : SublayerKind {
  /// `module` ends in a dot. The norm has `groups` equal groups of channels.
  MambaSpec(const std::string& module, const NormSpec& pre_norm, const RecurrenceShape& sizes,
            int64_t kernel_size, int64_t groups);

  LinearSpec projection;  // Outputs the gates, x, B, C and the time steps.
  LinearSpec output;
  RecurrenceShape shape;
  ConvolutionSpec convolution;  // Runs over x, B and C.
  NormSpec norm;                // Follows the gates.
  int64_t norm_groups;
  Interval heads;  // This rank's heads.

  [[nodiscard]] std::string name() const { return parent_module(output); }

  void outline(Outline& outline) const override;
  [[nodiscard]] SublayerCost cost(int64_t length) const override;
  [[nodiscard]] std::shared_ptr<SublayerKind> shard(const Ranks& ranks) const override;
  void add_vllm_splits(TensorParallelLayout& layout) const override;
  [[nodiscard]] const char* layer_type() const override { return "linear_attention"; }
};

}  // namespace burnish
