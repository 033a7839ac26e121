#pragma once

// What families are assembled from.
//
// In an initialiser that may throw, give an earlier member's type, as in `.head = LinearSpec{...}`.
// GCC 12 would destroy one in bare braces twice.

#include "model/families/family.h"

namespace burnish {

inline constexpr int64_t kMaxBlocks = 4096;

/// Read a config's sizes, within limits that no real model comes near.
int64_t read_size(const Json& entry);
int64_t read_block_count(const Json& entry);
/// A list of blocks by their numbers, from 0 to `last`.
std::vector<int64_t> read_block_numbers(const Json& entry, int64_t last = kMaxBlocks);
int64_t read_context(const Json& entry);
float read_epsilon(const Json& entry);
Activation read_activation(const Json& entry);
/// A soft cap or a clip, or 0 if it is null.
float read_limit(const Json& entry);
/// For keys where null and absent differ: the window in tokens, or 0 for none.
int64_t read_window(const Json& config, int64_t if_absent);

/// Throws Unsupported unless the entry is null or has that value.
void require_option(const Json& entry, const Json& value);
/// The index of the entry among `names`. Throws Unsupported if it is another string.
size_t require_choice(const Json& entry, const std::vector<std::string>& names);
/// GPT-2's and GPT-J's config, which may also give its sizes under Llama's keys.
Config with_gpt2_aliases(const Config& config);

/// With the usual scale. Heads of no stated size divide the width.
AttentionShape read_heads(int64_t width, const Json& heads, const Json& kv_heads = {},
                          const Json& head_dim = {});
/// ALiBi's slopes (arXiv 2108.12409), the least of which is 2^-`exponent`, times `factor`.
void add_slopes(AttentionShape& shape, double exponent = 8, double factor = 1);

/// Gives one kind of norm its names.
struct Norms {
  NormKind kind;
  int64_t width;
  float epsilon;
  bool bias = kind == NormKind::kLayer;
  bool adds_one = false;

  NormSpec operator()(const std::string& name) const {
    return {name, kind, width, epsilon, bias, adds_one};
  }
};

struct Biases {
  bool inner = false;  // Of the projections.
  bool output = false;
};

/// `module` ends in a dot, and holds q_proj, k_proj, v_proj and `output`.
AttentionSpec separate_attention(const std::string& module, const char* output, int64_t width,
                                 const AttentionShape& shape, Biases biases);
/// One layer gives all the queries, keys and values in turn, or does so for each head of keys.
enum class Fusing { kSideBySide, kByKeyHead };
AttentionSpec fused_attention(const std::string& name, const std::string& output, Fusing fusing,
                              int64_t width, const AttentionShape& shape, Biases biases);

struct MlpSizes {
  int64_t width;
  int64_t inner;
  Activation activation;
  bool bias = false;
};
MlpSpec plain_mlp(const std::string& up, const std::string& down, const MlpSizes& sizes);
/// `module` ends in a dot, and holds the gate, up and down layers.
MlpSpec gated_mlp(const std::string& module, const MlpSizes& sizes,
                  std::array<const char*, 3> names = {"gate_proj", "up_proj", "down_proj"});
/// One layer gives the gate, and then up.
MlpSpec fused_mlp(const std::string& gate_up, const std::string& down, const MlpSizes& sizes);

/// Adds a table of rotary positions to a model, and stretches its context as far as that does.
RotarySpec add_rope(DecoderSpec& spec, const Rope& rope, RotaryShape shape);
/// The part of a head that is turned, by the share that a config gives.
int64_t read_rotary_width(const Json& share, int64_t head_dim);

}  // namespace burnish
