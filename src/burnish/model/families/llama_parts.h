#pragma once

// Llama's layout, and what the families that follow it share.

#include "model/families/parts.h"

namespace burnish {

struct LlamaVariant {
  Biases attention_biases;
  bool mlp_bias = false;
  bool adds_one = false;        // Each norm multiplies by 1 + weight.
  double theta = 10000;         // The default of `rope_theta`.
  bool partial_rotary = false;  // The config may apply RoPE to only part of each head.
  bool rope = true;             // If false, the family adds its own RoPE, or has none.
};

/// Describes blocks of two sublayers, each after an RMS norm: grouped-query attention with RoPE,
/// and a gated MLP. For a multimodal model, it describes the language model.
DecoderSpec llama_like(const Config& config, const LlamaVariant& variant = {});
/// Returns the part of a config that describes the language model.
Config text_config(const Config& config);
/// Describes a multimodal model's language model, by its own `model_type` unless `type` is given.
DecoderSpec describe_text_model(const Config& config, const char* type = nullptr,
                                const Json::Members& defaults = {});
/// Returns the prefix before a vision tower's `module` in the checkpoint, if it has the tower.
std::optional<std::string> outer_prefix(const Config& config, const std::string& module);
int32_t read_image_token(const Json& config, int64_t default_id);

/// Returns the config with the activation function under `key` as its `hidden_act`.
Config with_activation(const Config& config, const char* key, const char* if_absent);
MlpSizes mlp_sizes(const Json& config, const char* inner_key);

/// Returns RMS norms like the model's final one, of the model's width unless another is given.
Norms norms_of(const DecoderSpec& spec, int64_t width = 0);
/// Adds an RMS norm to each query head and key head, or one across all the heads.
void add_head_norms(DecoderSpec& spec, bool across_heads = false);
/// Gives each sublayer a norm before it and a norm after it, under Gemma's names.
void add_output_norms(DecoderSpec& spec);
/// Replaces a block's attention with one of other sizes. Its window stays.
AttentionSpec& resize_attention(BlockSpec& block, const AttentionShape& shape);
/// Returns the config of one block, with its entries of `per_layer_config`, which may only be
/// `keys`.
Config block_config(const Config& config, int64_t block, const std::vector<std::string>& keys);
/// Reads a list with an entry for each block, and perhaps for each MTP layer. It may be null.
std::vector<Json> read_per_block(const Json& entry, const DecoderSpec& spec);

/// Adds a RoPE for the blocks with full attention, and one for those with a sliding window.
/// `rope_parameters` has a section for each kind, and the defaults stand in for it. Only where
/// those have a `partial_rotary_factor` may a section rotate a part of each head.
void add_ropes_by_type(const Json& config, DecoderSpec& spec, const Json& full_defaults,
                       const Json& sliding_defaults);
/// Returns the config with its `rope_scaling` added to the RoPE settings of the full blocks.
Json with_scaling_of_full_blocks(const Json& config, const Json& defaults);
/// Returns the settings of a RoPE without scaling, which rotates a `share` of each head.
Json plain_rope(const Json& theta, const Json& share = {});

/// Returns for each block whether `layer_types` says `special` and not "full_attention". Without
/// that key, `by_default` decides.
std::vector<bool> read_layer_types(const Json& config, const DecoderSpec& spec,
                                   const std::string& special,
                                   const std::function<bool(int64_t block)>& by_default);
/// Gives the config's sliding window to the blocks that have one.
void apply_windows(const Json& config, DecoderSpec& spec,
                   const std::function<bool(int64_t block)>& by_default);
/// Applies sliding windows as Qwen's `use_sliding_window` and `max_window_layers` ask.
void apply_qwen_windows(const Json& config, DecoderSpec& spec);

/// The sizes of a model's mixtures of experts.
struct Mixture {
  /// The number of experts is under the first of `count_keys` that the config has.
  Mixture(const Json& config, DecoderSpec& spec, const std::vector<std::string>& count_keys,
          const char* inner_key);

  /// `module` ends in a dot, and holds the router and `experts`.
  [[nodiscard]] ExpertsSpec operator()(const std::string& module,
                                       const char* router = "gate") const;

  /// Routes as DeepSeek V3 does: by sigmoids plus a bias, with weights that sum to `factor`.
  void route_by_sigmoid(const Json& factor, std::string bias_name = "gate.e_score_correction_bias");
  /// Reads `n_group` and `topk_group`.
  void read_groups(const Json& config);
  /// Replaces the MLP with a mixture in each block that is `sparse`.
  void add_to(DecoderSpec& spec, const std::vector<bool>& sparse,
              const std::string& module = "mlp.", const std::string& router = "gate") const;

  int64_t count;
  MlpSizes sizes;
  RoutingRule rule;
  std::array<const char*, 3> names = {"gate_proj", "up_proj", "down_proj"};
  // These two names are within the mixture's module.
  std::string choice_bias;
  std::string shared_module = "shared_experts.";
  int64_t shared_inner = 0;  // The size of the shared expert, or 0 if there is none.
};

/// Returns for each block whether `mlp_layer_types` says "sparse". Without that key, the blocks
/// from `first` on are.
std::vector<bool> read_sparse_blocks(const Json& config, const DecoderSpec& spec,
                                     const Json& first);

/// Replaces the MLP with Qwen's mixture of experts in each block that the config does not keep
/// dense.
void add_qwen_experts(const Json& config, DecoderSpec& spec, bool has_shared_expert);

}  // namespace burnish
