#pragma once

// What the families that follow DeepSeek's design share.

#include "model/families/llama_parts.h"

namespace burnish {

/// Describes a model with MLA and a dense MLP in every block.
DecoderSpec mla_model(const Config& config, bool rope = true);

/// Reads routed experts in groups, beside shared ones, with DeepSeek V3's routing.
Mixture deepseek_mixture(const Config& config, DecoderSpec& spec);

/// Returns whether each block has experts, by `first_k_dense_replace` and `moe_layer_freq`.
std::vector<bool> deepseek_sparse_blocks(const Json& config, const DecoderSpec& spec);

int64_t read_mtp_blocks(const Json& config, int64_t if_absent);

}  // namespace burnish
