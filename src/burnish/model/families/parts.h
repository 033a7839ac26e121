#pragma once

// The parts that families are assembled from.
//
// In an initialiser that may throw, name the type of each earlier member, as in
// `.head = LinearSpec{...}`. GCC 12 destroys a member in bare braces twice.

#include "model/families/family.h"
#include "model/sublayers/attention.h"
#include "model/sublayers/experts.h"
#include "model/sublayers/projector.h"

namespace burnish {

inline constexpr int64_t kMaxBlocks = 4096;

/// These read a config's sizes, within limits that no real model comes near.
int64_t read_size(const Json& entry);
int64_t read_block_count(const Json& entry);
/// Reads a list of block indices, each from 0 to `last`.
std::vector<int64_t> read_block_numbers(const Json& entry, int64_t last = kMaxBlocks);
int64_t read_context(const Json& entry);
float read_epsilon(const Json& entry);
Activation read_activation(const Json& entry);
/// Reads a positive factor. A null entry gives 1.
float read_multiplier(const Json& entry);
/// Reads a soft cap or a clipping limit. A null entry gives 0.
float read_limit(const Json& entry);
/// Reads `sliding_window`, in tokens. Null gives 0, which means no window.
int64_t read_window(const Json& config, int64_t if_absent);

/// Throws Unsupported unless the entry is null or equals `value`.
void require_option(const Json& entry, const Json& value);
/// Reads a size, and throws Unsupported unless it is from `least` to `most`.
int64_t require_size(const Json& entry, int64_t least, int64_t most = 1 << 14);
/// Returns the index of the entry among `names`. Throws Unsupported if it is another string.
size_t require_choice(const Json& entry, const std::vector<std::string>& names);
/// Lets a config of GPT-2 or GPT-J give its sizes under Llama's keys too.
Config with_gpt2_aliases(const Config& config);

/// Scores are scaled by 1 / sqrt(head_dim). If `head_dim` is null, it is `width` / `heads`.
AttentionShape read_heads(int64_t width, const Json& heads, const Json& kv_heads = {},
                          const Json& head_dim = {});
/// Reads the sizes of Mamba2's recurrence.
RecurrenceShape read_mamba_shape(const Json& groups, const Json& heads, const Json& state_size,
                                 const Json& head_dim);
/// Refuses the options of a model with Mamba2 on which the runtimes disagree.
void require_hybrid_options(const Json& config);
/// Adds ALiBi's slopes (arXiv 2108.12409). The smallest is `factor` * 2^-`exponent`.
void add_slopes(AttentionShape& shape, double exponent = 8, double factor = 1);

/// Makes NormSpecs that differ only in their names.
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

/// The names of the modules around a model's blocks. The defaults are GPT-2's.
struct OuterNames {
  std::string base = "transformer.";  // The prefix of the next three names.
  const char* blocks = "h.";
  const char* embedding = "wte";
  const char* final_norm = "ln_f";
  std::string head = "lm_head";
};
/// Describes a model that has no blocks yet, and is as wide as `norm`. The last three arguments are
/// entries of its config.
DecoderSpec outer_layers(const OuterNames& names, const Norms& norm, const Json& vocabulary,
                         const Json& context, const Json& tied);
/// Gives the model `count` blocks that have no sublayers yet, and returns them.
std::vector<BlockSpec>& add_blocks(DecoderSpec& spec, const Json& count);

struct Biases {
  bool inner = false;  // The query, key and value projections have biases.
  bool output = false;
};
/// Reads `attention_bias`, which gives all the layers of attention a bias.
Biases read_attention_biases(const Json& config, bool if_absent = false);

/// `module` ends in a dot, and holds q_proj, k_proj, v_proj and `output`.
AttentionSpec separate_attention(const std::string& module, const char* output, int64_t width,
                                 const AttentionShape& shape, Biases biases);
/// How a fused QKV layer orders its outputs: all queries, all keys and then all values, or
/// queries, keys and values for one KV head after another.
enum class Fusing { kConcatenated, kByKvHead };
/// Replaces the three projections that `separate_attention` made with the one layer `name`.
void fuse_qkv(AttentionSpec& attention, const std::string& name, Fusing fusing);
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
/// The fused layer outputs the gate first, and then up.
MlpSpec fused_mlp(const std::string& gate_up, const std::string& down, const MlpSizes& sizes);

/// Adds a RoPE table to a model. It also extends the model's context if the RoPE scaling does.
RotarySpec add_rope_table(DecoderSpec& spec, const Rope& rope, RotaryShape shape);
/// Adds a RoPE table, and applies it in every block, or only in those with a sliding window.
void add_rope(DecoderSpec& spec, const Rope& rope, RotaryShape shape, bool sliding_only = false);
/// Returns how many values of a head RoPE rotates. `share` is a `partial_rotary_factor`.
int64_t read_rotary_width(const Json& share, int64_t head_dim);

}  // namespace burnish
