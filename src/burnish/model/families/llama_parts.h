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

MlpSizes mlp_sizes(const Json& config, const char* inner_key);

/// Adds an RMS norm to each query head and key head.
void add_head_norms(DecoderSpec& spec);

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

  int64_t count;
  MlpSizes sizes;
  RoutingRule rule;
  std::array<const char*, 3> names = {"gate_proj", "up_proj", "down_proj"};
};

/// Replaces the MLP with Qwen's mixture of experts in each block that the config does not keep
/// dense.
void add_qwen_experts(const Json& config, DecoderSpec& spec, bool has_shared_expert);

}  // namespace burnish
