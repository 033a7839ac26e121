#pragma once

#include "model/families/parts.h"

namespace burnish {

/// CLIP's or SigLIP's encoder, which runs square tiles of one size separately. A family adds
/// the projector that follows its blocks.
class TiledTower : public Tower {
 public:
  enum Kind { kClip, kSiglip };

  /// `module` ends in a dot, and holds the encoder, perhaps within a `vision_model`.
  TiledTower(const Config& vision, std::string module, Kind kind);

  [[nodiscard]] std::vector<Image> find_images(const Sample& sample) const override;
  [[nodiscard]] Batch embed(const TowerContext& context, const Image& image) const override;

 protected:
  /// These count the patches along a tile's side, and the tile's rows. CLIP's first row is its
  /// class token.
  [[nodiscard]] int64_t side() const { return size_ / patch_; }
  [[nodiscard]] int64_t rows() const { return side() * side() + (kind_ == kClip ? 1 : 0); }
  /// Reads a pooling factor. Throws InputError unless it divides `side()`.
  [[nodiscard]] int64_t read_factor(const Json& entry) const;

  NormSpec last_norm_;
  size_t depth_;
  int64_t tile_tokens_ = 0;
  /// Tiles with at most this many tokens between them are parts of one image.
  int64_t tile_gap_ = -1;

 private:
  Kind kind_;
  int64_t size_;
  int64_t patch_;
  int64_t channels_;
  LinearSpec kernel_;
  std::string positions_;
  std::string class_token_;
  NormSpec first_norm_;
};

}  // namespace burnish
