// LLaVA: an MLP projects the outputs of some of CLIP's or SigLIP's blocks.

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
    // Layer 0 is the embedding, and layer n is the output of block n - 1.
    const Json layers = config["vision_feature_layer"].or_else(-2);
    const auto depth = static_cast<int64_t>(depth_);
    for (const Json& layer : layers.is_array() ? layers.items() : std::vector{layers})
      feature_layers_.push_back((layer.integer(-depth - 1, depth) + depth + 1) % (depth + 1));
    if (feature_layers_.empty() || std::ssize(feature_layers_) > kMaxBlocks)
      layers.reject(fmt::format("from 1 to {} blocks", kMaxBlocks));
    const std::string at = outer + "multi_modal_projector.";
    const bool bias = config["multimodal_projector_bias"].or_else(true).boolean();
    const Activation activation = read_activation(config["projector_hidden_act"].or_else("gelu"));
    blocks.emplace_back().add(
        {}, ProjectorSpec({{at + "linear_1", width * std::ssize(feature_layers_), text_width, bias},
                           {at + "linear_2", text_width, text_width, bias}},
                          activation));
  }

  [[nodiscard]] Batch embed(const TowerContext& context, const Image& image) const override {
    Batch batch = TiledTower::embed(context, image);
    for (size_t i = 0; i < feature_layers_.size(); ++i) batch.named[feature_name(i)] = {};
    keep_features(0, batch);
    return batch;
  }

  void finish_block(const TowerContext& context, size_t block, Batch& batch) const override {
    keep_features(block + 1, batch);
    if (block + 1 == depth_)
      batch.hidden = ops::join_columns(context.backend, batch.take_features());
  }

 private:
  void keep_features(size_t layer, Batch& batch) const {
    for (size_t i = 0; i < feature_layers_.size(); ++i) {
      if (feature_layers_[i] == layer)
        batch.named[feature_name(i)] = batch.hidden.slice_rows(skipped_, rows());
    }
  }

  int64_t skipped_;
  std::vector<size_t> feature_layers_;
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
