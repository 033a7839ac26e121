#include "model/families/tiled_tower.h"

#include "ops/ops.h"

namespace burnish {

TiledTower::TiledTower(const Config& vision, std::string module, Kind kind)
    : depth_(read_block_count(vision["num_hidden_layers"].or_else(12))),
      kind_(kind),
      size_(vision["image_size"].or_else(224).integer(1, kMaxImageSide)),
      patch_(vision["patch_size"].or_else(kind == kClip ? 32 : 16).integer(1, size_)),
      channels_(vision["num_channels"].or_else(3).integer(1, 16)) {
  const bool clip = kind == kClip;
  if (vision.has_tensor(module + "vision_model.")) module += "vision_model.";
  width = read_size(vision["hidden_size"].or_else(768));
  const Norms norm{NormKind::kLayer, width,
                   read_epsilon(vision["layer_norm_eps"].or_else(clip ? 1e-5 : 1e-6))};
  kernel_ =
      add_convolution(module + "embeddings.patch_embedding", {channels_, patch_, patch_}, !clip);
  positions_ = add_tensor(module + "embeddings.position_embedding.weight", {rows(), width});
  last_norm_ = norms.emplace_back(norm(module + "post_layernorm"));
  if (clip) {
    class_token_ = add_tensor(module + "embeddings.class_embedding", {width});
    first_norm_ = norms.emplace_back(norm(module + "pre_layrnorm"));  // transformers' spelling.
  }
  const AttentionShape shape = read_heads(width, vision["num_attention_heads"].or_else(12));
  const MlpSizes sizes{
      width, read_size(vision["intermediate_size"].or_else(3072)),
      read_activation(vision["hidden_act"].or_else(clip ? "quick_gelu" : "gelu_pytorch_tanh")),
      true};
  while (blocks.size() < depth_) {
    const std::string at = fmt::format("{}encoder.layers.{}.", module, blocks.size());
    BlockSpec& block = blocks.emplace_back();
    block.add({norm(at + "layer_norm1")},
              separate_attention(at + "self_attn.", "out_proj", width, shape, {true, true}));
    block.get<AttentionSpec>().scope = Scope::kImage;
    block.add({norm(at + "layer_norm2")}, plain_mlp(at + "mlp.fc1", at + "mlp.fc2", sizes));
  }
}

int64_t TiledTower::read_factor(const Json& entry) const {
  const int64_t factor = entry.integer(1, side());
  if (side() % factor != 0)
    entry.reject(fmt::format("a divisor of the {} patches along a tile", side()));
  return factor;
}

std::vector<Image> TiledTower::find_images(const Sample& sample) const {
  const Shape tile = {channels_, size_, size_};
  std::vector<Image> images(count_pixels_as(*sample.arrays, tile),
                            {.tokens = {0, tile_tokens_}, .patches = rows()});
  place_images(sample, images);
  for (size_t i = 1; i < images.size(); ++i) {
    images[i].offset = images[i - 1].offset + element_count(tile);
    images[i].continues = images[i].tokens.begin - images[i - 1].tokens.end <= tile_gap_;
  }
  return images;
}

Batch TiledTower::embed(const TowerContext& context, const Image& image) const {
  Backend& backend = context.backend;
  Tensor hidden = context.convolve(kernel_, context.patches(image, 1, channels_, size_, patch_));
  if (kind_ == kClip) hidden = ops::join_rows(backend, {context.tensor(class_token_), hidden});
  hidden = ops::add(backend, hidden, context.tensor(positions_, rows()));
  return {.hidden = kind_ == kClip ? context.normalize(first_norm_, hidden) : hidden};
}

}  // namespace burnish
