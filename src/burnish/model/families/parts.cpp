#include "model/families/parts.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "base/text.h"

namespace burnish {
namespace {

// With ALiBi, each block's description holds a slope for each head.
constexpr int64_t kMaxHeads = 4096;

}  // namespace

int64_t read_size(const Json& entry) { return entry.integer(1, 1 << 24); }

int64_t read_block_count(const Json& entry) { return entry.integer(1, kMaxBlocks); }

std::vector<int64_t> read_block_numbers(const Json& entry, int64_t last) {
  std::vector<int64_t> numbers = entry.integers(0, last);
  if (std::ssize(numbers) > kMaxBlocks) entry.reject("at most " + count_of(kMaxBlocks, "block"));
  return numbers;
}

int64_t read_context(const Json& entry) { return entry.integer(1, INT32_MAX); }

float read_epsilon(const Json& entry) { return static_cast<float>(entry.positive_number()); }

float read_multiplier(const Json& entry) {
  return static_cast<float>(entry.or_else(1).number(1e-30, 1e30));
}

float read_limit(const Json& entry) { return static_cast<float>(entry.or_else(0).number(0, 1e30)); }

Activation read_activation(const Json& entry) {
  const std::string name = entry.string();
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu") return Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast")
    return Activation::kGeluTanh;
  if (name == "relu") return Activation::kRelu;
  if (name == "relu2") return Activation::kReluSquared;
  if (name == "quick_gelu") return {Activation::kCappedSwish, FLT_MAX};
  throw Unsupported(
      "{} is \"{}\"; expected silu, gelu, gelu_new, gelu_pytorch_tanh, quick_gelu, relu or relu2.",
      entry.place(), name.substr(0, 80));
}

int64_t read_window(const Json& config, int64_t if_absent) {
  if (!config.contains("sliding_window")) return if_absent;
  return config["sliding_window"].is_null() ? 0 : config["sliding_window"].integer(0, INT32_MAX);
}

void require_option(const Json& entry, const Json& value) {
  if (entry.is_null() || entry.equals(value)) return;
  throw Unsupported("{} is {}, and this version runs such a model only with {}.", entry.place(),
                    entry.dump().substr(0, 80), value.dump());
}

int64_t require_size(const Json& entry, int64_t least, int64_t most) {
  const int64_t size = read_size(entry);
  if (size >= least && size <= most) return size;
  throw Unsupported("{} is {}, and with the model's other sizes this version runs only {} to {}.",
                    entry.place(), size, least, most);
}

size_t require_choice(const Json& entry, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, entry.string());
  if (found != names.end()) return found - names.begin();
  throw Unsupported("{} is {}, and this version runs such a model only with one of {}.",
                    entry.place(), entry.dump().substr(0, 80), list_of(names));
}

Config with_gpt2_aliases(const Config& config) {
  return config.aliasing({{"hidden_size", "n_embd"},
                          {"max_position_embeddings", "n_positions"},
                          {"num_attention_heads", "n_head"},
                          {"num_hidden_layers", "n_layer"}});
}

AttentionShape read_heads(int64_t width, const Json& heads, const Json& kv_heads,
                          const Json& head_dim) {
  AttentionShape shape{.heads = heads.integer(1, kMaxHeads)};
  shape.kv_heads = read_size(kv_heads.or_else(shape.heads));
  if (shape.heads % shape.kv_heads != 0)
    kv_heads.reject(fmt::format("a divisor of num_attention_heads, {}", shape.heads));
  if (head_dim.is_null() && width % shape.heads != 0)
    heads.reject(fmt::format("a divisor of the width, {}", width));
  shape.head_dim = head_dim.or_else(width / shape.heads).integer(1, 1 << 14);
  shape.scale = 1 / std::sqrt(static_cast<float>(shape.head_dim));
  return shape;
}

RecurrenceShape read_mamba_shape(const Json& groups, const Json& heads, const Json& state_size,
                                 const Json& head_dim) {
  const RecurrenceShape shape{groups.integer(1, kMaxHeads), heads.integer(1, kMaxHeads),
                              state_size.integer(1, 1 << 14), head_dim.integer(1, 1 << 14), false};
  if (shape.value_heads % shape.key_heads != 0)
    groups.reject("a divisor of the number of Mamba heads");
  return shape;
}

// transformers clamps the time steps only in prefill, and vLLM never does. Infinity has several
// spellings, none of which begins with a number.
void require_hybrid_options(const Json& config) {
  require_option(config["sliding_window"], Json());
  for (const Json& limit : config["time_step_limit"].or_else(Json::array({})).items()) {
    const double value = std::strtod(limit.dump().c_str(), nullptr);
    if (value > 0 && value < 1e30) require_option(limit, 0);
  }
}

// If the head count is not a power of two, the slopes are those of the next power of two: first
// every second slope, and then the ones between.
void add_slopes(AttentionShape& shape, double exponent, double factor) {
  const auto all = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(shape.heads)));
  for (int64_t head = 0; head < shape.heads; ++head) {
    const int64_t step =
        all == shape.heads ? head + 1 : (2 * head < all ? 2 * head + 2 : 2 * head - all + 1);
    const double slope =
        std::exp2(-exponent * static_cast<double>(step) / static_cast<double>(all));
    shape.biases.push_back({static_cast<float>(factor * slope)});
  }
}

DecoderSpec outer_layers(const OuterNames& names, const Norms& norm, const Json& vocabulary,
                         const Json& context, const Json& tied) {
  return {.vocabulary = read_size(vocabulary),
          .width = norm.width,
          .context = read_context(context),
          .base_prefix = names.base,
          .block_prefix = names.base + names.blocks,
          .embedding = names.base + names.embedding,
          .final_norm = norm(names.base + names.final_norm),
          .head = LinearSpec{names.head, norm.width, read_size(vocabulary)},
          .tied = tied.boolean()};
}

std::vector<BlockSpec>& add_blocks(DecoderSpec& spec, const Json& count) {
  for (int64_t i = 0, end = read_block_count(count); i < end; ++i)
    spec.blocks.push_back({.prefix = spec.block_name(i)});
  return spec.blocks;
}

Biases read_attention_biases(const Json& config, bool if_absent) {
  const bool bias = config["attention_bias"].or_else(if_absent).boolean();
  return {bias, bias};
}

AttentionSpec separate_attention(const std::string& module, const char* output, int64_t width,
                                 const AttentionShape& shape, Biases biases) {
  const int64_t queries = shape.heads * shape.head_dim;
  const int64_t keys = shape.kv_heads * shape.head_dim;
  AttentionSpec attention;
  attention.projections = {{module + "q_proj", width, queries, biases.inner},
                           {module + "k_proj", width, keys, biases.inner},
                           {module + "v_proj", width, keys, biases.inner}};
  attention.queries = {0, 0, queries};
  attention.keys = {1, 0, keys};
  attention.values = {2, 0, keys};
  attention.output = {module + output, queries, width, biases.output};
  attention.shape = shape;
  return attention;
}

void fuse_qkv(AttentionSpec& attention, const std::string& name, Fusing fusing) {
  const int64_t count = fusing == Fusing::kByKvHead ? attention.shape.kv_heads : 1;
  const int64_t queries = attention.queries.width() / count;
  const int64_t keys = attention.keys.width() / count;
  const int64_t period = queries + 2 * keys;
  const LinearSpec& first = attention.projections[0];
  attention.projections = {{name, first.inputs, count * period, first.bias}};
  attention.queries = {0, 0, queries, count, period};
  attention.keys = {0, queries, keys, count, period};
  attention.values = {0, queries + keys, keys, count, period};
}

AttentionSpec fused_attention(const std::string& name, const std::string& output, Fusing fusing,
                              int64_t width, const AttentionShape& shape, Biases biases) {
  AttentionSpec attention = separate_attention("", output.c_str(), width, shape, biases);
  fuse_qkv(attention, name, fusing);
  return attention;
}

MlpSpec plain_mlp(const std::string& up, const std::string& down, const MlpSizes& sizes) {
  MlpSpec mlp;
  mlp.projections = {{up, sizes.width, sizes.inner, sizes.bias}};
  mlp.gate = {0, 0, sizes.inner};
  mlp.output = {down, sizes.inner, sizes.width, sizes.bias};
  mlp.activation = sizes.activation;
  return mlp;
}

MlpSpec gated_mlp(const std::string& module, const MlpSizes& sizes,
                  std::array<const char*, 3> names) {
  MlpSpec mlp = plain_mlp(module + names[0], module + names[2], sizes);
  mlp.projections.push_back({module + names[1], sizes.width, sizes.inner, sizes.bias});
  mlp.up = {1, 0, sizes.inner};
  return mlp;
}

MlpSpec fused_mlp(const std::string& gate_up, const std::string& down, const MlpSizes& sizes) {
  MlpSpec mlp = plain_mlp(gate_up, down, sizes);
  mlp.projections[0].outputs *= 2;
  mlp.up = {0, sizes.inner, sizes.inner};
  return mlp;
}

RotarySpec add_rope_table(DecoderSpec& spec, const Rope& rope, RotaryShape shape) {
  const int64_t start = spec.rotation_width();
  spec.ropes.push_back(rope);
  spec.context = std::max(spec.context, rope.max_length());
  return {{start, start + rope.width()}, shape};
}

void add_rope(DecoderSpec& spec, const Rope& rope, RotaryShape shape, bool sliding_only) {
  const RotarySpec rotary = add_rope_table(spec, rope, shape);
  for (BlockSpec& block : spec.blocks) {
    auto& attention = block.get<AttentionSpec>();
    if (!sliding_only || attention.shape.window > 0) attention.rotary = rotary;
  }
}

int64_t read_rotary_width(const Json& share, int64_t head_dim) {
  const auto width =
      static_cast<int64_t>(share.or_else(1).number(0, 1) * static_cast<double>(head_dim));
  if (width > 0 && width % 2 == 0) return width;
  throw InputError(
      "{}: RoPE needs an even number of dimensions, but would rotate {} of a head's {}. Correct "
      "`head_dim` or the partial rotary factor.",
      share.location(), width, head_dim);
}

}  // namespace burnish
