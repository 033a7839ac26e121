#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/interval.h"

namespace burnish {

class ImageArrays;

/// One input of a vision tower: an image, or one tile of it.
struct Image {
  Interval tokens;         // The positions of its image tokens in its sample.
  bool continues = false;  // Whether this is a further tile of the previous entry's image.
  int64_t offset = 0;      // The index of its first value among the sample's pixels.
  int64_t patches = 0;     // The number of rows of its hidden states in the tower.
  /// The grid that the image's tokens fill, if the model uses M-RoPE.
  int64_t rows = 0;
  int64_t columns = 0;
  /// Mllama pads each image with tiles. These are the number of real tiles and the aspect ratio id.
  int64_t tiles = 1;
  int32_t aspect_ratio = 0;
  std::shared_ptr<const ImageArrays> arrays;
};

/// One sequence of token ids. Nothing is ever padded. Samples compare by their ids alone.
struct Sample : std::vector<int32_t> {
  using vector::vector;

  /// Returns the tokens at these positions, without any images.
  [[nodiscard]] Sample part(Interval tokens) const;
  /// Neither sample may have images.
  void append(const Sample& other);

  /// For each token, whether training predicts it. If it is empty, all tokens are predicted.
  std::vector<uint8_t> labelled;
  /// The processor's arrays for the sample's images. The pointer is null if there are none.
  std::shared_ptr<const ImageArrays> arrays;
  /// The sample's images in order, once Model::prepare_sample has found them.
  std::vector<Image> images;
};
using Samples = std::vector<Sample>;

int64_t token_count(std::span<const Sample> samples);
std::vector<int64_t> lengths_of(std::span<const Sample> samples);
/// Returns the number of patches in each image of the samples.
std::vector<int64_t> patches_of(std::span<const Sample> samples);

/// The rows of the hidden states of packed samples that predict a token, and the token that each
/// predicts. Image tokens are never predicted.
struct Predictions {
  enum Use { kScoring, kTraining };

  Predictions(std::span<const Sample> samples, Use use);

  std::vector<int32_t> rows;
  std::vector<int32_t> targets;
};

/// Splits samples into consecutive batches of at most `tokens` tokens. A longer sample gets a batch
/// of its own. `T::size` counts a sample's tokens.
template <typename T>
std::vector<std::span<const T>> batch_samples(std::span<const T> samples, int64_t tokens) {
  std::vector<std::span<const T>> groups;
  while (!samples.empty()) {
    size_t count = 1;
    for (int64_t filled = std::ssize(samples[0]); count < samples.size(); ++count) {
      filled += std::ssize(samples[count]);
      if (filled > tokens) break;
    }
    groups.push_back(samples.first(count));
    samples = samples.subspan(count);
  }
  return groups;
}

/// Throws the InputError for a token, found at `place`, that lies outside [0, vocabulary).
[[noreturn]] void reject_token(const std::string& place, int64_t id, int64_t vocabulary);

}  // namespace burnish
