#include "model/families/qwen_tower.h"

#include "base/permutation.h"
#include "model/families/llama_parts.h"
#include "model/image_arrays.h"
#include "ops/ops.h"

namespace burnish {
namespace {

using enum QwenVision;

// Other towers take tiles of a fixed size. This one takes images of any size, so it needs a limit.
constexpr int64_t kMaxPatches = 1 << 20;

// A cell is a square of patches, which becomes one token. The pixels come cell by cell.
class QwenTower final : public Tower {
 public:
  QwenTower(const Config& config, const std::string& module, QwenVision version, int64_t text_width)
      : version_(version), text_width_(text_width) {
    const Json vision =
        config.part("vision_config")
            .aliasing({{"num_attention_heads", "num_heads"}, {"num_hidden_layers", "depth"}});
    image_token = read_image_token(config, 151655);
    width = read_size(version == k2 ? vision["embed_dim"].or_else(1280)
                                    : vision["hidden_size"].or_else(version == k3 ? 1152 : 3584));
    merge_ = vision["spatial_merge_size"].or_else(2).integer(1, 16);
    const int64_t patch = vision["patch_size"].or_else(version == k3 ? 16 : 14).integer(1, 256);
    kernel_ =
        add_convolution(module + "patch_embed.proj",
                        {vision["in_channels"].or_else(3).integer(1, 16),
                         vision["temporal_patch_size"].or_else(2).integer(1, 16), patch, patch},
                        version == k3);
    const AttentionShape shape = read_heads(width, vision["num_heads"].or_else(16));
    if (shape.head_dim % 4 != 0)
      vision["num_heads"].reject("a number that leaves each head a multiple of 4 values");
    rotation_width = shape.head_dim;
    rope_ = Rope::axial(shape.head_dim,
                        Rope::setting(vision, "rope_theta").or_else(10000).positive_number());
    if (version == k2Point5)
      window_ = vision["window_size"].or_else(112).integer(merge_ * patch, kMaxImageSide) / merge_ /
                patch;
    if (version == k3) {
      table_rows_ = read_size(vision["num_position_embeddings"].or_else(2304));
      table_ = add_tensor(module + "pos_embed.weight", {table_rows_, width});
    }
    add_encoder(vision, module, shape);
  }

  /// The number of the language model's blocks that receive DeepStack features.
  [[nodiscard]] size_t deepstack_count() const { return deepstack_layers_.size(); }

  [[nodiscard]] std::vector<Image> find_images(const Sample& sample) const override {
    const std::vector<int64_t> grids = sample.arrays->integers("image_grid_thw");
    const int64_t given = count_pixels_as(*sample.arrays, {kernel_.inputs});
    std::vector<Image> images;
    int64_t patches = 0;
    for (size_t i = 0; i + 2 < grids.size(); i += 3) {
      const auto is_valid = [&](int64_t side) {
        return side > 0 && side <= kMaxImageSide && side % merge_ == 0;
      };
      if (grids[i] != 1 || !is_valid(grids[i + 1]) || !is_valid(grids[i + 2]))
        throw InputError("[{}, {}, {}] is not the grid of a still image", grids[i], grids[i + 1],
                         grids[i + 2]);
      if (const int64_t count = grids[i + 1] * grids[i + 2]; count > kMaxPatches)
        throw InputError("an image has {} patches; the limit is {}", count, kMaxPatches);
      const int64_t rows = grids[i + 1] / merge_;
      const int64_t columns = grids[i + 2] / merge_;
      images.push_back({.tokens = {0, rows * columns},
                        .offset = patches * kernel_.inputs,
                        .patches = rows * columns * cell(),
                        .rows = rows,
                        .columns = columns});
      patches += images.back().patches;
    }
    if (patches != given)
      throw InputError("its grids have {} patches, and its pixels {}", patches, given);
    place_images(sample, images);
    return images;
  }

  [[nodiscard]] Batch embed(const TowerContext& context, const Image& image) const override {
    Backend& backend = context.backend;
    const std::vector<int32_t> cells = cells_of(image);
    std::vector<Rope::Position> positions;
    for (const int64_t index : cells) {
      for (int64_t i = 0; i < cell(); ++i)
        positions.push_back({0, index / image.columns * merge_ + i / merge_,
                             index % image.columns * merge_ + i % merge_});
    }
    const Tensor pixels = ops::gather_rows(
        backend, context.pixels(image, {std::ssize(cells), cell() * kernel_.inputs}), cells);
    Batch batch{
        .rotation = backend.staging(DType::kF32, {image.patches, rotation_width}),
        .hidden = context.convolve(kernel_, pixels.reshape({image.patches, kernel_.inputs}))};
    rope_->tabulate(positions, 0, batch.rotation);
    batch.rotation = backend.upload(batch.rotation);
    if (version_ == k3) add_positions(context, image, positions, batch.hidden);
    for (int64_t top = 0, first = 0; window_ > 0 && top < image.rows; top += window_) {
      for (int64_t left = 0; left < image.columns; left += window_) {
        const int64_t size =
            cell() * std::min(window_, image.rows - top) * std::min(window_, image.columns - left);
        batch.windows.push_back({size, {first, first + size}});
        first += size;
      }
    }
    return batch;
  }

  // Every projector but the last computes DeepStack features. The residual stream is set aside
  // while one runs, and is then swapped with the projector's output.
  void finish_block(const TowerContext& context, size_t block, Batch& batch) const override {
    const Image& image = *batch.image;
    if (block + 1 == blocks.size()) {
      batch.hidden = ops::gather_rows(context.backend, batch.hidden, positions_in(cells_of(image)));
      return;
    }
    if (blocks[block].is_projector())
      std::swap(batch.hidden, batch.named.at(feature_name(batch.named.size() - 1)));
    if (!blocks[block + 1].is_projector()) return;
    if (block + 2 < blocks.size())
      batch.named.emplace(feature_name(batch.named.size()), batch.hidden);
    batch.hidden = batch.hidden.reshape({image.tokens.size(), cell() * width});
  }

 private:
  [[nodiscard]] int64_t cell() const { return merge_ * merge_; }
  [[nodiscard]] Norms norm_of(int64_t size) const {
    return {version_ == k2Point5 ? NormKind::kRms : NormKind::kLayer, size, 1e-6F};
  }

  // Lists the cells in the order of the tower's rows, which keeps each window's cells together.
  [[nodiscard]] std::vector<int32_t> cells_of(const Image& image) const {
    return by_squares(image.rows, image.columns, window_ > 0 ? window_ : kMaxImageSide);
  }

  void add_encoder(const Json& vision, const std::string& module, const AttentionShape& shape) {
    const int64_t depth = read_block_count(vision["depth"].or_else(version_ == k3 ? 27 : 32));
    const Json whole = vision["fullatt_block_indexes"].or_else(Json::array({7, 15, 23, 31}));
    const std::vector<int64_t> unwindowed =
        window_ > 0 ? read_block_numbers(whole) : std::vector<int64_t>();
    if (vision.contains("deepstack_visual_indexes"))
      deepstack_layers_ = read_block_numbers(vision["deepstack_visual_indexes"], depth - 1);
    for (int64_t i = 0; i < depth; ++i) {
      const std::string at = fmt::format("{}blocks.{}.", module, i);
      AttentionSpec attention = fused_attention(at + "attn.qkv", at + "attn.proj",
                                                Fusing::kConcatenated, width, shape, {true, true});
      attention.rotary = {{0, rotation_width}, {shape.head_dim}};
      const bool windowed = window_ > 0 && std::ranges::count(unwindowed, i) == 0;
      attention.scope = windowed ? Scope::kWindow : Scope::kImage;
      BlockSpec& block = blocks.emplace_back();
      block.add({norm_of(width)(at + "norm1")}, attention);
      block.add({norm_of(width)(at + "norm2")}, mlp_at(vision, at + "mlp."));
      const int64_t merger = std::ranges::find(deepstack_layers_, i) - deepstack_layers_.begin();
      if (merger < std::ssize(deepstack_layers_))
        add_merger(fmt::format("{}deepstack_merger_list.{}.", module, merger), cell() * width);
    }
    add_merger(module + "merger.", width);
    if (std::ssize(blocks) != depth + std::ssize(deepstack_layers_) + 1)
      vision["deepstack_visual_indexes"].reject("each block at most once");
  }

  [[nodiscard]] MlpSpec mlp_at(const Json& vision, const std::string& module) const {
    const auto sizes = [&](int64_t inner, const char* activation) {
      return MlpSizes{width, inner, read_activation(vision["hidden_act"].or_else(activation)),
                      true};
    };
    if (version_ == k2Point5)
      return gated_mlp(module, sizes(read_size(vision["intermediate_size"].or_else(3420)), "silu"));
    if (version_ == k3)
      return plain_mlp(
          module + "linear_fc1", module + "linear_fc2",
          sizes(read_size(vision["intermediate_size"].or_else(4304)), "gelu_pytorch_tanh"));
    const double inner = static_cast<double>(width) * vision["mlp_ratio"].or_else(4).number(1, 64);
    return plain_mlp(module + "fc1", module + "fc2",
                     sizes(static_cast<int64_t>(inner), "quick_gelu"));
  }

  void add_merger(const std::string& module, int64_t norm_width) {
    const bool is_v3 = version_ == k3;
    const int64_t inner = cell() * width;
    blocks.emplace_back().add(
        {norm_of(norm_width)(module + (is_v3 ? "norm" : "ln_q"))},
        ProjectorSpec({{module + (is_v3 ? "linear_fc1" : "mlp.0"), inner, inner, true},
                       {module + (is_v3 ? "linear_fc2" : "mlp.2"), inner, text_width_, true}},
                      Activation::kGelu));
  }

  // Interpolates the square table of position embeddings bilinearly, with aligned corners.
  void add_positions(const TowerContext& context, const Image& image,
                     std::span<const Rope::Position> positions, const Tensor& hidden) const {
    const Tensor table = context.tensor(table_, table_rows_);
    const auto side = static_cast<int64_t>(std::sqrt(table_rows_));
    const auto neighbour = [&](int64_t index, int64_t size, int step) {
      const float position = static_cast<float>(index * (side - 1)) /
                             static_cast<float>(std::max<int64_t>(size - 1, 1));
      const float beyond = position - std::floor(position);
      return std::pair(std::min(static_cast<int64_t>(position) + step, side - 1),
                       step == 0 ? 1 - beyond : beyond);
    };
    for (int corner = 0; corner < 4; ++corner) {
      std::vector<int32_t> rows;
      std::vector<float> weights;
      for (const Rope::Position& position : positions) {
        const auto [y, down] = neighbour(position[1], image.rows * merge_, corner / 2);
        const auto [x, across] = neighbour(position[2], image.columns * merge_, corner % 2);
        rows.push_back(static_cast<int32_t>(y * side + x));
        weights.push_back(down * across);
      }
      const Tensor embeddings = ops::gather_rows(context.backend, table, rows);
      context.backend.add(hidden, ops::scale(context.backend, embeddings, weights, {}), hidden);
    }
  }

  QwenVision version_;
  int64_t text_width_;
  int64_t merge_ = 0;   // The number of patches along the side of a cell.
  int64_t window_ = 0;  // The number of cells along the side of a window, or 0 without windows.
  LinearSpec kernel_;
  std::optional<Rope> rope_;
  std::string table_;
  int64_t table_rows_ = 0;
  std::vector<int64_t> deepstack_layers_;
};

}  // namespace

void add_qwen_tower(const Config& config, QwenVision version, DecoderSpec& spec,
                    const Json& default_sections) {
  const std::optional<std::string> outer = outer_prefix(config, "visual.");
  if (!outer) return;
  const auto tower = std::make_shared<QwenTower>(config, *outer + "visual.", version, spec.width);
  spec.tower = tower;
  for (size_t i = 0; i < std::min(tower->deepstack_count(), spec.blocks.size()); ++i)
    spec.blocks[i].added_features = feature_name(i);
  // vLLM reads this key, and transformers goes by the architecture.
  require_option(Rope::setting(text_config(config), "mrope_interleaved"), version == k3);
  spec.ropes[0].enable_mrope(
      Rope::setting(text_config(config), "mrope_section").or_else(default_sections), version == k3);
}

}  // namespace burnish
