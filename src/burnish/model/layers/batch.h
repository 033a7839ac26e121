#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "base/ranges.h"
#include "model/layers/kv_cache.h"
#include "model/sample.h"

namespace burnish {

/// Tensors that travel between blocks beside the residual stream, by name. An undefined tensor
/// reserves a name that a later block will fill.
using TensorMap = std::map<std::string, Tensor>;

/// Returns the name of one of a vision tower's intermediate features. Resume state stores the
/// features under these names, so they are numbered from 0 without gaps.
inline std::string feature_name(size_t index) { return std::to_string(index); }

/// The output of a vision tower for one image. Its tensors may have been spilled to disk.
struct ImageFeatures {
  Image image;
  Tensor features;  // One row for each of the image's tokens, or for each key of cross-attention.
  TensorMap named;  // Batch::named after the tower: DeepStack features or Mllama's padding tiles.
};
/// The features of all the images in one sample. The pointer is null if it has none.
using SampleImages = std::shared_ptr<const std::vector<ImageFeatures>>;

/// The part of one sample that a batch holds. It borrows its ids and its cache.
struct Segment {
  std::span<const int32_t> ids;
  int64_t position = 0;      // The position of the first id. Earlier tokens are in the cache.
  KvCache* cache = nullptr;  // Null if nothing precedes the segment or will follow it.
  SampleImages images;

  [[nodiscard]] std::span<const ImageFeatures> image_features() const {
    return images ? std::span(*images) : std::span<const ImageFeatures>();
  }
  /// Returns the positions among `tokens` that the segment holds. The result may be empty.
  [[nodiscard]] Interval overlap(Interval tokens) const {
    const int64_t end = position + std::ssize(ids);
    return {std::clamp(tokens.begin, position, end), std::clamp(tokens.end, position, end)};
  }
};

/// A part of an attention mask: the next `queries` rows of a batch attend to all the rows `keys`.
struct MaskSpan {
  int64_t queries;
  Interval keys;
};

/// The state that passes from block to block. It holds either samples, packed end to end without
/// padding, or the patches of one image in a vision tower.
struct Batch {
  std::vector<Segment> segments;
  Tensor rotation;  // The RoPE tables, with one row for each token, if the model has any.
  Tensor hidden;    // The residual stream, [tokens, width].

  // Only a vision tower sets the next three.
  const Image* image = nullptr;
  std::vector<MaskSpan> whole;    // The mask of Scope::kImage.
  std::vector<MaskSpan> windows;  // The mask of Scope::kWindow.

  /// In the language model, each of these has one row for each token.
  TensorMap named;

  /// Lists each segment with the rows of the batch that hold its tokens.
  [[nodiscard]] std::vector<std::pair<const Segment&, Interval>> segment_rows() const {
    std::vector<std::pair<const Segment&, Interval>> result;
    Interval rows;
    for (const Segment& segment : segments) {
      rows = {rows.end, rows.end + std::ssize(segment.ids)};
      result.emplace_back(segment, rows);
    }
    return result;
  }

  /// Returns one segment as a batch of its own, or only the first of the segment's `rows`.
  [[nodiscard]] Batch part(Segment segment, Interval rows) const {
    const auto own = [&](const Tensor& x) {
      return x.defined() ? x.slice_rows(rows.begin, rows.end) : x;
    };
    segment.ids = segment.ids.first(rows.size());
    Batch result{{segment}, own(rotation), own(hidden)};
    for (const auto& [name, x] : named) result.named[name] = own(x);
    return result;
  }

  /// Returns the id of each token.
  [[nodiscard]] std::vector<int32_t> ids() const {
    std::vector<int32_t> all;
    for (const Segment& segment : segments)
      all.insert(all.end(), segment.ids.begin(), segment.ids.end());
    return all;
  }
  /// Returns the length of each segment, or the number of the image's patches.
  [[nodiscard]] std::vector<int64_t> lengths() const {
    if (image != nullptr) return {image->patches};
    return map_to_vector(segments, [](const Segment& segment) { return std::ssize(segment.ids); });
  }
  /// Removes the named tensors, which must all be features, and returns them in numeric order.
  std::vector<Tensor> take_features() {
    std::vector<Tensor> features;
    for (size_t i = 0; i < named.size(); ++i) features.push_back(named.at(feature_name(i)));
    named.clear();
    return features;
  }
};

/// Calls `visit` with each image in a batch, the rows of the batch that hold its tokens, and the
/// rows of its features that belong there.
template <typename Visit>
void for_each_image(const Batch& batch, Visit visit) {
  for (const auto& [segment, rows] : batch.segment_rows()) {
    for (const ImageFeatures& image : segment.image_features()) {
      const Interval own = segment.overlap(image.image.tokens);
      if (own.size() > 0)
        visit(image, own.plus(rows.begin - segment.position), own.plus(-image.image.tokens.begin));
    }
  }
}

}  // namespace burnish
