// Idefics3 and SmolVLM: SigLIP on each tile, and then a pixel shuffle and a linear layer.

#include "model/families/llama_parts.h"
#include "model/families/tiled_tower.h"
#include "ops/ops.h"

namespace burnish {
namespace {

class IdeficsTower final : public TiledTower {
 public:
  IdeficsTower(const Config& config, const std::string& outer, int64_t text_width)
      : TiledTower(
            config.part("vision_config")
                .defaulting(
                    {{"hidden_size", 1152}, {"num_attention_heads", 16}, {"patch_size", 32}}),
            outer + "vision_model.", kSiglip),
        factor_(read_factor(config["scale_factor"].or_else(2))) {
    image_token = read_image_token(config, 128257);
    tile_tokens_ = rows() / (factor_ * factor_);
    // The text between tiles, such as "\n<fake_token_around_image><row_2_col_1>", may be several
    // ordinary tokens.
    tile_gap_ = 12;
    blocks.emplace_back().add({last_norm_},
                              ProjectorSpec({{outer + "connector.modality_projection.proj",
                                              width * factor_ * factor_, text_width}}));
  }

  void finish_block(const TowerContext& context, size_t block, Batch& batch) const override {
    if (block + 1 != depth_) return;
    batch.hidden =
        ops::gather_rows(context.backend, batch.hidden, by_squares(side(), side(), factor_))
            .reshape({tile_tokens_, width * factor_ * factor_});
  }

 private:
  int64_t factor_;
};

DecoderSpec describe(const Config& config) {
  DecoderSpec spec = describe_text_model(config);
  if (const auto outer = outer_prefix(config, "vision_model."))
    spec.tower = std::make_shared<IdeficsTower>(config, *outer, spec.width);
  return spec;
}

}  // namespace

Family idefics3_family() { return {{"idefics3", "smolvlm"}, "", describe}; }

}  // namespace burnish
