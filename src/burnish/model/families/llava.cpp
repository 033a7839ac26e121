// LLaVA: the outputs of some of CLIP's or SigLIP's blocks, through an MLP.

#include "model/families/llama_parts.h"
#include "model/families/tiled_tower.h"
#include "ops/ops.h"

namespace burnish {
namespace {

TiledTower::Kind kind_of(const Json& vision) {
  const Json type = vision["model_type"].or_else("clip_vision_model");
  if (type.equals("siglip_vision_model")) return TiledTower::kSiglip;
  require_option(type, "clip_vision_model");
  return TiledTower::kClip;
}

class LlavaTower final : public TiledTower {
 public:
  LlavaTower(const Config& config, const std::string& outer, int64_t text_width)
      : TiledTower(config.part("vision_config"), outer + "vision_tower.",
                   kind_of(config["vision_config"])),
        skipped_(
            static_cast<int64_t>(config["vision_feature_select_strategy"].or_else("default").choice(
                {"full", "default"}))) {
    image_token = read_image_token(config, 32000);
    tile_tokens_ = rows() - skipped_;
    // In these, 0 is the embedding.
    const Json layers = config["vision_feature_layer"].or_else(-2);
    const auto depth = static_cast<int64_t>(depth_);
    for (const Json& layer : layers.is_array() ? layers.items() : std::vector{layers})
      taps_.push_back((layer.integer(-depth - 1, depth) + depth + 1) % (depth + 1));
    if (taps_.empty() || std::ssize(taps_) > kMaxBlocks)
      layers.reject(fmt::format("from 1 to {} blocks", kMaxBlocks));
    const std::string at = outer + "multi_modal_projector.";
    const bool bias = config["multimodal_projector_bias"].or_else(true).boolean();
    blocks.push_back(
        {.projector = {{{{at + "linear_1", width * std::ssize(taps_), text_width, bias},
                         {at + "linear_2", text_width, text_width, bias}},
                        read_activation(config["projector_hidden_act"].or_else("gelu"))}}});
  }

  [[nodiscard]] Batch embed(const TowerContext& context, const Image& image) const override {
    Batch batch = TiledTower::embed(context, image);
    batch.kept.resize(taps_.size());
    tap(0, batch);
    return batch;
  }

  void follow(const TowerContext& context, size_t block, Batch& batch) const override {
    tap(block + 1, batch);
    if (block + 1 == depth_)
      batch.hidden = ops::join_columns(context.backend, std::exchange(batch.kept, {}));
  }

 private:
  void tap(size_t layer, Batch& batch) const {
    for (size_t i = 0; i < taps_.size(); ++i) {
      if (taps_[i] == layer) batch.kept[i] = batch.hidden.slice_rows(skipped_, rows());
    }
  }

  int64_t skipped_;
  std::vector<size_t> taps_;
};

DecoderSpec describe(const Config& config) {
  DecoderSpec spec = describe_text_model(config);
  if (const auto outer = outer_prefix(config, "vision_tower."))
    spec.tower = std::make_shared<LlavaTower>(config, *outer, spec.width);
  return spec;
}

}  // namespace

Family llava_family() { return {{"llava"}, "", describe}; }

}  // namespace burnish
