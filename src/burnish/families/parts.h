#pragma once

// What families are assembled from.

#include "base/json.h"
#include "nn/spec.h"

namespace burnish {

/// Read a config's sizes, within limits that no real model comes near.
int64_t read_size(const Json& entry);
int64_t read_block_count(const Json& entry);
int64_t read_context(const Json& entry);
Activation read_activation(const Json& entry);

/// For keys where null and absent differ: the window in tokens, or 0 for none.
int64_t read_window(const Json& config, int64_t if_absent);

/// Where the families that follow Llama's layout differ.
struct LlamaVariant {
  int64_t default_context = 0;
  std::optional<int64_t> default_kv_heads;  // Unset: one for each query head.
  std::optional<int64_t> default_head_dim;  // Unset: the width divided by the heads.
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
};

/// RMS norms before grouped-query attention with rotary positions, and before a gated MLP.
DecoderSpec llama_like(const Json& config, const LlamaVariant& variant);

/// Qwen's sliding windows, which `layer_types` or `max_window_layers` gives to some blocks.
void apply_block_windows(const Json& config, DecoderSpec& spec);

}  // namespace burnish
