#pragma once

#include "model/layers/batch.h"
#include "model/layers/block_spec.h"

namespace burnish {

class Parameters;

inline constexpr int64_t kMaxImageSide = 1 << 14;

/// What a vision tower needs for the steps outside its blocks. Every result is F32.
struct TowerContext {
  Backend& backend;
  const Parameters& parameters;

  /// These read one of Tower::tensors, or one row of an embedding, as a matrix of `rows` rows.
  [[nodiscard]] Tensor tensor(const std::string& name, int64_t rows = 1) const;
  [[nodiscard]] Tensor table_row(const std::string& module, int32_t row, int64_t rows) const;
  [[nodiscard]] Tensor normalize(const NormSpec& norm, const Tensor& x) const;

  /// Reads an image's pixel values in their stored order, as a tensor of `shape`.
  [[nodiscard]] Tensor pixels(const Image& image, const Shape& shape) const;
  /// Reads an image's tiles, each [channels, size, size], as one row for each patch.
  [[nodiscard]] Tensor patches(const Image& image, int64_t tiles, int64_t channels, int64_t size,
                               int64_t patch) const;
  /// Applies a convolution whose stride equals its kernel size to a matrix with one row per patch.
  [[nodiscard]] Tensor convolve(const LinearSpec& kernel, const Tensor& patches) const;
};

/// A vision tower and its projector. Every linear layer is in one of its blocks, so that all of
/// them are quantized, pruned and smoothed like any other layer. A family supplies the steps
/// between the blocks.
class Tower {
 public:
  virtual ~Tower() = default;

  /// Lists a sample's images in order. If its arrays do not match its tokens, this throws an
  /// InputError whose text is a clause for the caller's message.
  [[nodiscard]] virtual std::vector<Image> find_images(const Sample& sample) const = 0;
  /// Returns the input of the first block. Unless it sets a mask, each patch attends to all
  /// patches.
  [[nodiscard]] virtual Batch embed(const TowerContext& context, const Image& image) const = 0;
  /// Turns the output of `block` into the input of the next block, or into the image's features.
  virtual void finish_block(const TowerContext& context, size_t block, Batch& batch) const = 0;

  int32_t image_token = 0;
  /// If this is false, the features replace the image tokens' embeddings.
  bool uses_cross_attention = false;
  int64_t width = 0;
  int64_t rotation_width = 0;
  std::vector<BlockSpec> blocks;
  // The norms and tensors outside the blocks.
  std::vector<NormSpec> norms;
  std::vector<TensorInfo> tensors;

 protected:
  /// Assigns the sample's image tokens to the images in order. Each takes as many as its `tokens`
  /// counts. An image's tokens must be consecutive, and no image token may be left over.
  void place_images(const Sample& sample, std::vector<Image>& images) const;
  /// Lists a convolution's tensors. `kernel` has the axes after the first.
  LinearSpec add_convolution(const std::string& module, const Shape& kernel, bool bias);
  /// Lists a tensor, and returns its name.
  std::string add_tensor(const std::string& name, const Shape& shape);
};

/// Returns how many tensors of `shape` a sample's pixels hold. Unless the pixels' shape ends in
/// `shape`, this throws an InputError whose text is a clause for the caller's message.
int64_t count_pixels_as(const ImageArrays& arrays, const Shape& shape);

/// Lists the indices of a grid square by square, and within each square row by row.
std::vector<int32_t> by_squares(int64_t rows, int64_t columns, int64_t side);

}  // namespace burnish
