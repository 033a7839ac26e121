#pragma once

#include <array>
#include <span>
#include <vector>

#include "model/layers/kv_cache.h"
#include "model/sample.h"

namespace burnish {

/// What a tower has made of an image. Its tensors may be waiting on disk.
struct ImageFeatures {
  Image image;
  Tensor features;             // A row for each of its tokens, or for each key of cross-attention.
  std::vector<Tensor> extras;  // What blocks add to those rows, or the keys of padding tiles.
};
/// Those of one sequence. Null if it has none.
using SeenImages = std::shared_ptr<const std::vector<ImageFeatures>>;

/// The part of one sequence that a batch holds. It borrows its ids and its cache.
struct Segment {
  std::span<const int32_t> ids;
  int64_t position = 0;      // Of the first id. The earlier ones are in the cache.
  KvCache* cache = nullptr;  // Null if nothing precedes the segment or will follow it.
  SeenImages images;

  [[nodiscard]] std::span<const ImageFeatures> seen() const {
    return images ? std::span(*images) : std::span<const ImageFeatures>();
  }
  /// The positions among `tokens` that it holds. There may be none.
  [[nodiscard]] Interval overlap(Interval tokens) const {
    const int64_t end = position + std::ssize(ids);
    return {std::clamp(tokens.begin, position, end), std::clamp(tokens.end, position, end)};
  }
};

/// The next so many rows of a batch, and all the rows that they attend to.
struct View {
  int64_t queries;
  Interval keys;
};

/// Sequences on their way through a model, laid end to end with no padding; or one image on its way
/// through a tower.
struct Batch {
  std::vector<Segment> segments;
  Tensor rotation;  // The tables of rotary positions, if the model has any.
  Tensor hidden;    // [tokens, width], the residual stream.

  // In a tower.
  const Image* image = nullptr;
  std::vector<View> whole;    // For Scope::kImage.
  std::vector<View> windows;  // For Scope::kWindow.
  std::vector<Tensor> kept;   // From earlier blocks, and in the end ImageFeatures::extras.

  /// Of each sequence, or the image's patches.
  [[nodiscard]] std::vector<int64_t> lengths() const {
    if (image != nullptr) return {image->patches};
    std::vector<int64_t> result;
    for (const Segment& segment : segments) result.push_back(std::ssize(segment.ids));
    return result;
  }
};

/// Calls `visit` with each image in a batch, the rows of the batch that stand for it, and the rows
/// of its features that belong there.
template <typename Visit>
void for_each_image(const Batch& batch, Visit visit) {
  int64_t first = 0;
  for (const Segment& segment : batch.segments) {
    for (const ImageFeatures& seen : segment.seen()) {
      const Interval own = segment.overlap(seen.image.tokens);
      if (own.size() > 0)
        visit(seen, own.plus(first - segment.position), own.plus(-seen.image.tokens.begin));
    }
    first += std::ssize(segment.ids);
  }
}

}  // namespace burnish
