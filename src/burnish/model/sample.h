#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/interval.h"

namespace burnish {

class ImageArrays;

/// What a tower takes at once: an image, or one tile of it.
struct Image {
  Interval tokens;         // Of its row, which stand for it.
  bool continues = false;  // It belongs to the same image as the one before.
  int64_t offset = 0;      // Of its first value among the row's pixels.
  int64_t patches = 0;     // The rows of its hidden states in the tower.
  /// The grid that its tokens fill, if their positions have axes.
  int64_t rows = 0;
  int64_t columns = 0;
  /// For a tower that pads each image to the most tiles: the real ones, and how they are arranged.
  int64_t tiles = 1;
  int32_t arrangement = 0;
  std::shared_ptr<const ImageArrays> arrays;
};

/// One sequence of token ids. Nothing is ever padded. Rows compare by their ids alone.
struct Sample : std::vector<int32_t> {
  using vector::vector;

  /// The part with those tokens. It has no images.
  [[nodiscard]] Sample part(Interval tokens) const;
  /// Neither may have images.
  void append(const Sample& other);

  /// For each token, whether training predicts it. Empty for all of them.
  std::vector<uint8_t> labelled;
  /// What a processor made of its images, if it has any.
  std::shared_ptr<const ImageArrays> arrays;
  /// In order, once a model has found them there.
  std::vector<Image> images;
};
using Samples = std::vector<Sample>;

int64_t token_count(std::span<const Sample> rows);
std::vector<int64_t> lengths_of(std::span<const Sample> rows);
/// Of each of their images.
std::vector<int64_t> patches_of(std::span<const Sample> rows);

/// The positions of some rows, laid end to end, that predict something, and the token that follows
/// each. No token of an image is predicted.
struct Predictions {
  enum Use { kScoring, kTraining };

  Predictions(std::span<const Sample> sequences, Use use);

  std::vector<int32_t> rows;
  std::vector<int32_t> targets;
};

/// Runs of consecutive rows with at most `tokens` tokens. A longer row stands alone.
std::vector<std::span<const Sample>> batch_samples(std::span<const Sample> rows, int64_t tokens);

/// Throws the InputError for a token, found at `place`, that lies outside [0, vocabulary).
[[noreturn]] void reject_token(const std::string& place, int64_t id, int64_t vocabulary);

}  // namespace burnish
