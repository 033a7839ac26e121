// Gemma 2 and 3: norms before and after each sublayer, gains of 1 + w, soft caps and sliding
// windows.

#include "model/families/llama_parts.h"
#include "model/families/tiled_tower.h"
#include "ops/ops.h"

namespace burnish {
namespace {

DecoderSpec gemma_like(const Config& given) {
  const Config config = given.defaulting({{"hidden_size", 2304},
                                          {"intermediate_size", 9216},
                                          {"num_hidden_layers", 26},
                                          {"num_attention_heads", 8},
                                          {"num_key_value_heads", 4},
                                          {"head_dim", 256},
                                          {"tie_word_embeddings", true}});
  DecoderSpec spec =
      llama_like(config, {.attention_biases = read_attention_biases(config), .adds_one = true});
  spec.embedding_scale = std::sqrt(static_cast<float>(spec.width));
  spec.logit_cap = read_limit(config["final_logit_softcapping"]);
  add_output_norms(spec);
  for (BlockSpec& block : spec.blocks) {
    block.get<MlpSpec>().activation =
        read_activation(config["hidden_activation"].or_else("gelu_pytorch_tanh"));
    AttentionShape& shape = block.get<AttentionSpec>().shape;
    shape.scale = 1 / std::sqrt(static_cast<float>(
                          config["query_pre_attn_scalar"].or_else(256).positive_number()));
    shape.cap = read_limit(config["attn_logit_softcapping"]);
  }
  return spec;
}

DecoderSpec describe_gemma2(const Config& config) {
  DecoderSpec spec = gemma_like(config.defaulting({{"vocab_size", 256000},
                                                   {"max_position_embeddings", 8192},
                                                   {"final_logit_softcapping", 30},
                                                   {"attn_logit_softcapping", 50}}));
  apply_windows(config, spec, [](int64_t block) { return block % 2 == 0; });
  return spec;
}

// Average-pools SigLIP's patches, and passes them through a norm and a projection. The projection
// is a bare parameter and not a linear layer, so it is never quantized.
class GemmaTower final : public TiledTower {
 public:
  GemmaTower(const Config& config, const std::string& outer, int64_t text_width)
      : TiledTower(config.part("vision_config"), outer + "vision_tower.", kSiglip),
        matrix_(add_tensor(outer + "multi_modal_projector.mm_input_projection_weight",
                           {width, text_width})) {
    image_token = read_image_token(config, 262144);
    const Json tokens = config["mm_tokens_per_image"].or_else(256);
    const int64_t tokens_per_side =
        read_factor(tokens.holding(static_cast<int64_t>(std::sqrt(read_size(tokens)))));
    tile_tokens_ = tokens_per_side * tokens_per_side;
    pool_ = side() / tokens_per_side;
    norms.push_back({outer + "multi_modal_projector.mm_soft_emb_norm", NormKind::kRms, width,
                     last_norm_.epsilon, false, true});
  }

  void finish_block(const TowerContext& context, size_t block, Batch& batch) const override {
    if (block + 1 < depth_) return;
    Backend& backend = context.backend;
    const int64_t area = pool_ * pool_;
    const Tensor squares = ops::gather_rows(backend, context.normalize(last_norm_, batch.hidden),
                                            by_squares(side(), side(), pool_))
                               .reshape({tile_tokens_, area * width});
    const Tensor sums = ops::zeros(backend, DType::kF32, {tile_tokens_, width});
    for (int64_t i = 0; i < area; ++i)
      backend.add(sums, squares.slice_columns(i * width, (i + 1) * width), sums);
    const Tensor means = ops::scale(backend, sums, 1 / static_cast<float>(area));
    batch.hidden = ops::linear(backend, context.normalize(norms.back(), means),
                               ops::transpose(backend, context.tensor(matrix_, width)), {});
  }

 private:
  std::string matrix_;
  int64_t pool_ = 0;
};

// Local and global blocks have separate RoPE settings.
DecoderSpec describe_gemma3(const Config& given) {
  const Config config = text_config(given).defaulting(
      {{"vocab_size", 262208}, {"max_position_embeddings", 131072}, {"rope_theta", 1e6}});
  const Json by_type = config["rope_parameters"];
  // `rope_scaling` adds to the global blocks' settings, and does not replace them.
  Json global = by_type["full_attention"].or_else(Json::object({}));
  for (const auto& [key, value] : config["rope_scaling"].or_else(Json::object({})).members())
    global = global.with(key, value);
  // Neither runtime caps Gemma 3's attention scores.
  const Json text = config.with("rope_parameters", global)
                        .without("rope_scaling")
                        .without("original_max_position_embeddings")
                        .without("attn_logit_softcapping");
  // Beside a tower, vLLM caps the logits and transformers does not.
  if (given.contains("text_config")) require_option(config["final_logit_softcapping"], Json());
  // transformers does not look for `truncate` in these sections, and vLLM does.
  require_option(by_type["full_attention"]["truncate"], true);
  require_option(by_type["sliding_attention"]["truncate"], true);
  require_option(config["rope_scaling"]["truncate"], true);
  require_option(by_type["sliding_attention"]["partial_rotary_factor"], 1);
  DecoderSpec spec = gemma_like({text, config.has_tensor});
  add_head_norms(spec);
  const int64_t period = read_block_count(config["sliding_window_pattern"].or_else(6));
  apply_windows(config, spec, [&](int64_t block) { return (block + 1) % period != 0; });
  const int64_t size = spec.blocks[0].get<AttentionSpec>().shape.head_dim;
  const Json local = Json::object(
      {{"rope_parameters", by_type["sliding_attention"]},
       {"rope_theta", config["rope_local_base_freq"].or_else(10000).positive_number()}});
  add_rope(spec, {local, size, read_context(config["max_position_embeddings"])}, {size},
           /*sliding_only=*/true);
  for (BlockSpec& block : spec.blocks) block.get<AttentionSpec>().bidirectional_images = true;
  if (const auto outer = outer_prefix(given, "vision_tower."))
    spec.tower = std::make_shared<GemmaTower>(given, *outer, spec.width);
  return spec;
}

}  // namespace

Family gemma2_family() { return {{"gemma2"}, "Gemma2", describe_gemma2}; }

Family gemma3_family() { return {{"gemma3", "gemma3_text"}, "Gemma3", describe_gemma3}; }

}  // namespace burnish
