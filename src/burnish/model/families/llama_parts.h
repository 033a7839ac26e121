#pragma once

// Llama's layout, and what the families that follow it share.

#include "model/families/parts.h"

namespace burnish {

struct LlamaVariant {
  Biases attention_biases;
  bool mlp_bias = false;
  bool adds_one = false;        // To the gain of each norm.
  double theta = 10000;         // Unless the config gives another.
  bool partial_rotary = false;  // Whether the config may turn only part of each head.
};

/// RMS norms before grouped-query attention with rotary positions, and before a gated MLP. In a
/// model with towers, that is its language model.
DecoderSpec llama_like(const Config& config, const LlamaVariant& variant = {});
/// The part of a config that describes that.
Config text_config(const Config& config);
/// The language model beside a tower, of its own `model_type` unless one is given.
DecoderSpec describe_text_model(const Config& config, const char* type = nullptr,
                                const Json::Members& defaults = {});
/// What precedes a tower's module in the checkpoint's names, if it has that tower.
std::optional<std::string> outer_prefix(const Config& config, const std::string& module);
int32_t read_image_token(const Json& config, int64_t usual);

MlpSizes mlp_sizes(const Json& config, const char* inner_key);

/// An RMS norm on each head of queries and keys.
void add_head_norms(DecoderSpec& spec);

/// For each block, whether `layer_types` says `special` and not "full_attention". Without that key,
/// `by_default` decides.
std::vector<bool> read_layer_types(const Json& config, const DecoderSpec& spec,
                                   const std::string& special,
                                   const std::function<bool(int64_t block)>& by_default);
/// Gives the config's sliding window to the blocks that have one.
void apply_windows(const Json& config, DecoderSpec& spec,
                   const std::function<bool(int64_t block)>& by_default);
/// The same under Qwen's `use_sliding_window` and `max_window_layers`.
void apply_qwen_windows(const Json& config, DecoderSpec& spec);

/// The sizes of a model's mixtures of experts.
struct Mixture {
  /// The first of `count_keys` that the config has counts the experts.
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

/// Qwen's, in each block that the config does not keep dense, with a gated shared one if `shares`.
void add_qwen_experts(const Json& config, DecoderSpec& spec, bool shares);

}  // namespace burnish
