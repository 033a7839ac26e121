// Llama 3.2 Vision: some blocks attend to images instead of text. Its tower runs all the tiles of
// an image together, first through plain blocks and then through gated blocks.

#include "model/families/llama_parts.h"
#include "model/image_arrays.h"
#include "model/parameters.h"
#include "model/sublayers/cross_attention.h"

namespace burnish {
namespace {

// The hidden states hold the real tiles, then the padding tiles, and then the rows that pad each
// tile to a multiple of 8.
class MllamaTower final : public Tower {
 public:
  MllamaTower(const Config& config, const std::string& outer, int64_t text_width)
      : module_(outer + "vision_model.") {
    const Json vision =
        config.part("vision_config").aliasing({{"num_attention_heads", "attention_heads"}});
    image_token = read_image_token(config, 128256);
    uses_cross_attention = true;
    width = read_size(vision["hidden_size"].or_else(1280));
    size_ = vision["image_size"].or_else(448).integer(1, kMaxImageSide);
    patch_ = vision["patch_size"].or_else(14).integer(1, size_);
    channels_ = vision["num_channels"].or_else(3).integer(1, 16);
    tiles_ = vision["max_num_tiles"].or_else(4).integer(1, 64);
    const Json ratios = vision["supported_aspect_ratios"];
    aspect_ratios_ = 1 + (ratios.is_null() ? 8 : std::ssize(ratios.items()));
    kernel_ = add_convolution(module_ + "patch_embedding", {channels_, patch_, patch_}, false);
    add_tensor(module_ + "class_embedding", {width});
    add_tensor(module_ + kPositions + ".embedding", {tile_rows(), width});
    add_tensor(module_ + kPositions + ".tile_embedding.weight",
               {aspect_ratios_, tiles_ * tile_rows() * width});
    for (const char* name : {kBefore, kAfter})
      add_tensor(module_ + name + ".embedding.weight", {aspect_ratios_, tiles_ * width});
    for (const char* name : {kPositions, kBefore, kAfter})
      add_tensor(module_ + name + ".gate", {1});
    const Norms norm{NormKind::kLayer, width, 1e-5F};
    norms = {norm(module_ + "layernorm_pre"), norm(module_ + "layernorm_post")};

    add_encoder(vision, "transformer", read_block_count(vision["num_hidden_layers"].or_else(32)),
                false);
    plain_blocks_ = blocks.size();
    feature_layers_ = read_block_numbers(
        vision["intermediate_layers_indices"].or_else(Json::array({3, 7, 15, 23, 30})),
        std::ssize(blocks) - 1);
    if (feature_layers_.empty()) vision["intermediate_layers_indices"].reject("at least one block");
    add_encoder(vision, "global_transformer",
                read_block_count(vision["num_global_layers"].or_else(8)), true);
    blocks.emplace_back().add(
        {}, ProjectorSpec({{outer + "multi_modal_projector",
                            width * (1 + std::ssize(feature_layers_)), text_width, true}}));
  }

  [[nodiscard]] std::vector<Image> find_images(const Sample& sample) const override {
    const Shape shape = {tiles_, channels_, size_, size_};
    const int64_t count = count_pixels_as(*sample.arrays, shape);
    const std::vector<int64_t> ids = sample.arrays->integers("aspect_ratio_ids");
    const std::vector<int64_t> mask = sample.arrays->integers("aspect_ratio_mask");
    if (std::ssize(ids) != count || std::ssize(mask) != count * tiles_)
      throw InputError("its aspect ratios do not describe {} images", count);
    std::vector<Image> images;
    for (int64_t i = 0; i < count; ++i) {
      const std::span own = std::span(mask).subspan(i * tiles_, tiles_);
      const int64_t real = std::count(own.begin(), own.end(), 1);
      if (ids[i] < 0 || ids[i] >= aspect_ratios_ || own[0] != 1 ||
          !std::is_sorted(own.rbegin(), own.rend()))
        throw InputError("image {} has an aspect ratio that the model does not support", i + 1);
      images.push_back({.tokens = {0, 1},
                        .offset = i * element_count(shape),
                        .patches = tiles_ * round_up(tile_rows(), 8),
                        .tiles = real,
                        .aspect_ratio = static_cast<int32_t>(ids[i])});
    }
    place_images(sample, images);
    return images;
  }

  [[nodiscard]] Batch embed(const TowerContext& context, const Image& image) const override {
    Backend& backend = context.backend;
    const int64_t grid = tile_rows() - 1;
    const Tensor patches = ops::add(
        backend,
        context.convolve(kernel_, context.patches(image, tiles_, channels_, size_, patch_)),
        by_tile(context, image, kBefore, {grid}));
    const float gate =
        std::tanh(context.parameters.scalar(backend, module_ + kPositions + ".gate"));
    const Tensor positions = ops::scale(
        backend, context.tensor(module_ + kPositions + ".embedding", tile_rows()), 1 - gate);
    const Tensor first = context.tensor(module_ + "class_embedding");
    std::vector<Tensor> tiles;
    for (int64_t i = 0; i < tiles_; ++i)
      tiles.push_back(ops::add(
          backend, ops::join_rows(backend, {first, patches.slice_rows(i * grid, (i + 1) * grid)}),
          positions));
    const Tensor tile_positions = context.table_row(module_ + kPositions + ".tile_embedding",
                                                    image.aspect_ratio, tiles_ * tile_rows());
    const Tensor hidden =
        context.normalize(norms[0], ops::add(backend, ops::join_rows(backend, tiles),
                                             ops::scale(backend, tile_positions, gate)));
    // Real rows attend to all rows, and padding attends only to real rows.
    const int64_t real = image.tiles * tile_rows();
    const Tensor padding = ops::zeros(backend, DType::kF32, {image.patches - hidden.rows(), width});
    Batch batch{.hidden = ops::join_rows(backend, {hidden, padding}),
                .whole = {{real, {0, image.patches}}, {image.patches - real, {0, real}}}};
    for (size_t i = 0; i < feature_layers_.size(); ++i) batch.named[feature_name(i)] = {};
    return batch;
  }

  void finish_block(const TowerContext& context, size_t block, Batch& batch) const override {
    Backend& backend = context.backend;
    const int64_t rows = tiles_ * tile_rows();
    for (size_t i = 0; i < feature_layers_.size(); ++i) {
      if (std::cmp_equal(feature_layers_[i], block))
        batch.named[feature_name(i)] = batch.hidden.slice_rows(0, rows).reshape({1, rows * width});
    }
    if (block + 1 == plain_blocks_) {
      const int64_t padding = round_up(tile_rows(), 8) - tile_rows();
      batch.hidden = ops::add(backend, context.normalize(norms[1], batch.hidden),
                              by_tile(context, *batch.image, kAfter, {tile_rows(), padding}));
    } else if (block + 2 == blocks.size()) {
      // The intermediate features are interleaved channel by channel.
      const Tensor features =
          ops::transpose(backend, ops::join_rows(backend, batch.take_features()));
      batch.hidden = ops::join_columns(
          backend, {batch.hidden.slice_rows(0, rows),
                    features.reshape({rows, width * std::ssize(feature_layers_)})});
    } else if (const int64_t real = batch.image->tiles * tile_rows();
               block + 1 == blocks.size() && real < rows) {
      batch.named[feature_name(0)] = batch.hidden.slice_rows(real, rows);
      batch.hidden = batch.hidden.slice_rows(0, real);
    }
  }

 private:
  static constexpr const char* kPositions = "gated_positional_embedding";
  static constexpr const char* kBefore = "pre_tile_positional_embedding";
  static constexpr const char* kAfter = "post_tile_positional_embedding";

  // The first row of a tile is its class token.
  [[nodiscard]] int64_t tile_rows() const { return size_ / patch_ * (size_ / patch_) + 1; }

  void add_encoder(const Json& vision, const char* name, int64_t count, bool gated) {
    const Norms norm{NormKind::kLayer, width, read_epsilon(vision["norm_eps"].or_else(1e-5))};
    const AttentionShape shape = read_heads(width, vision["attention_heads"].or_else(16));
    const MlpSizes sizes{width, read_size(vision["intermediate_size"].or_else(5120)),
                         read_activation(vision["hidden_act"].or_else("gelu")), true};
    for (int64_t i = 0; i < count; ++i) {
      const std::string at = fmt::format("{}{}.layers.{}.", module_, name, i);
      BlockSpec& block = blocks.emplace_back();
      block.add({.pre_norm = norm(at + "input_layernorm"), .gate = gated ? at + "gate_attn" : ""},
                separate_attention(at + "self_attn.", "o_proj", width, shape, {}));
      block.get<AttentionSpec>().scope = Scope::kImage;
      block.add(
          {.pre_norm = norm(at + "post_attention_layernorm"), .gate = gated ? at + "gate_ffn" : ""},
          plain_mlp(at + "mlp.fc1", at + "mlp.fc2", sizes));
    }
  }

  // For each count in `repeats`, appends that many copies of each tile's gated embedding.
  [[nodiscard]] Tensor by_tile(const TowerContext& context, const Image& image, const char* name,
                               std::initializer_list<int64_t> repeats) const {
    std::vector<int32_t> rows;
    for (const int64_t count : repeats) {
      for (int32_t tile = 0; tile < tiles_; ++tile) rows.insert(rows.end(), count, tile);
    }
    const Tensor table =
        context.table_row(module_ + name + ".embedding", image.aspect_ratio, tiles_);
    return ops::gather_rows(
        context.backend,
        ops::scale(context.backend, table,
                   std::tanh(context.parameters.scalar(context.backend, module_ + name + ".gate"))),
        rows);
  }

  std::string module_;
  int64_t size_ = 0;
  int64_t patch_ = 0;
  int64_t channels_ = 0;
  int64_t tiles_ = 0;
  int64_t aspect_ratios_ = 0;
  LinearSpec kernel_;
  size_t plain_blocks_ = 0;
  std::vector<int64_t> feature_layers_;
};

DecoderSpec describe(const Config& config) {
  const Config text = text_config(config).defaulting(
      {{"rms_norm_eps", 1e-5},
       {"max_position_embeddings", 131072},
       {"cross_attention_layers", Json::array({3, 8, 13, 18, 23, 28, 33, 38})}});
  DecoderSpec spec = llama_like(text, {.theta = 5e5});
  spec.extra_embeddings = 8;
  for (const int64_t index :
       read_block_numbers(text["cross_attention_layers"], std::ssize(spec.blocks) - 1)) {
    BlockSpec& block = spec.blocks[index];
    const std::string& at = block.prefix;
    const AttentionShape shape = block.get<AttentionSpec>().shape;
    const Norms norm{NormKind::kRms, shape.head_dim, spec.final_norm->epsilon};
    CrossAttentionSpec& cross = block.replace<AttentionSpec>(CrossAttentionSpec(
        separate_attention(at + "cross_attn.", "o_proj", spec.width, shape, {})));
    cross.query_norm = norm(at + "cross_attn.q_norm");
    cross.key_norm = norm(at + "cross_attn.k_norm");
    block.sublayers[0].gate = at + "cross_attn_attn_gate";
    block.sublayers[1].gate = at + "cross_attn_mlp_gate";
  }
  if (const auto outer = outer_prefix(config, "vision_model."))
    spec.tower = std::make_shared<MllamaTower>(config, *outer, spec.width);
  return spec;
}

}  // namespace

Family mllama_family() { return {{"mllama"}, "MllamaTextSelf", describe}; }

}  // namespace burnish
