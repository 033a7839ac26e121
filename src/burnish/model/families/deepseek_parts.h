#pragma once

// What the families that follow DeepSeek's design share.

#include "model/families/llama_parts.h"
#include "model/sublayers/hyper_connections.h"

namespace burnish {

/// Describes a model with MLA and a dense MLP in every block.
DecoderSpec mla_model(const Config& config, bool rope = true);

/// Reads routed experts in groups, beside shared ones, with DeepSeek V3's routing.
Mixture deepseek_mixture(const Config& config, DecoderSpec& spec);

/// Returns whether each block has experts, by `first_k_dense_replace` and `moe_layer_freq`.
std::vector<bool> deepseek_sparse_blocks(const Json& config, const DecoderSpec& spec);

/// Returns for each block whether it has no indexer of its own, and uses the last one's choice.
std::vector<bool> read_indexer_sharing(const Json& config, const DecoderSpec& spec);
/// Makes each block's MLA sparse, with DeepSeek V3.2's indexer as `adjust` changes it.
void add_indexers(const Json& config, DecoderSpec& spec, const std::vector<bool>& shares,
                  const std::function<void(IndexerSpec&)>& adjust);

/// Reads the settings that a model's hyper-connections share, and gives the model its streams.
MhcSpec read_mhc(const Json& config, DecoderSpec& spec);
/// Connects both sublayers of each block. `prefixes` are those of the tensors' names in a block.
void add_mhc(DecoderSpec& spec, MhcSpec mhc, const std::array<std::string, 2>& prefixes);
/// Merges the streams after the last block. `prefix` is that of the tensors' names in the model.
void add_final_mhc(DecoderSpec& spec, MhcSpec mhc, const std::string& prefix);

/// Applies `swiglu_limit` to the inputs of the activations of the routed experts, and unless
/// `only_routed` is set, to those of all other MLPs.
void clamp_mlps(const Json& config, DecoderSpec& spec, bool only_routed = false);

int64_t read_mtp_blocks(const Json& config, int64_t if_absent);

}  // namespace burnish
