#pragma once

#include "model/layers/batch.h"
#include "model/layers/block_spec.h"

namespace burnish {

class Parameters;

inline constexpr int64_t kMaxImageSide = 1 << 14;

/// What a tower's own steps work with. All that it gives is F32.
struct TowerContext {
  Backend& backend;
  const Parameters& parameters;

  /// One of Tower::tensors as a matrix with so many rows, or one row of such a tensor.
  [[nodiscard]] Tensor tensor(const std::string& name, int64_t rows = 1) const;
  [[nodiscard]] Tensor table_row(const std::string& module, int32_t row, int64_t rows) const;
  [[nodiscard]] Tensor normalize(const NormSpec& norm, const Tensor& x) const;

  /// An image's values as they are stored, in that shape.
  [[nodiscard]] Tensor pixels(const Image& image, const Shape& shape) const;
  /// Its square tiles, each [channels, size, size], as a row for each patch.
  [[nodiscard]] Tensor patches(const Image& image, int64_t tiles, int64_t channels, int64_t size,
                               int64_t patch) const;
  /// A convolution whose stride is its kernel, on such rows.
  [[nodiscard]] Tensor convolve(const LinearSpec& kernel, const Tensor& patches) const;
};

/// A vision tower and its projector. Every linear layer is in one of its blocks, so that all of
/// them are quantized, pruned and smoothed like any other. A family supplies the steps between
/// those.
class Tower {
 public:
  virtual ~Tower() = default;

  /// In order. Throws InputError, with a clause, if the row's arrays do not suit its tokens.
  [[nodiscard]] virtual std::vector<Image> find_images(const Sample& row) const = 0;
  /// The input of the first block. Unless it has views, each patch sees all the others.
  [[nodiscard]] virtual Batch embed(const TowerContext& context, const Image& image) const = 0;
  /// From the output of a block to the input of the next, or after the last to the image's
  /// features.
  virtual void follow(const TowerContext& context, size_t block, Batch& batch) const = 0;

  int32_t image_token = 0;
  bool crosses = false;  // Features are read by cross-attention, and replace no embedding.
  int64_t width = 0;
  int64_t rotation_width = 0;
  std::vector<BlockSpec> blocks;
  // Outside those.
  std::vector<NormSpec> norms;
  std::vector<TensorInfo> tensors;

 protected:
  /// Gives each image, in order, the next so many image tokens as its `tokens` counts. They must
  /// lie together, and none may be left over.
  void place_images(const Sample& row, std::vector<Image>& images) const;
  /// Lists a convolution's tensors. `kernel` has the axes after the first.
  LinearSpec add_convolution(const std::string& module, const Shape& kernel, bool bias);
  /// Lists a tensor, and returns its name.
  std::string add_tensor(const std::string& name, const Shape& shape);
};

/// How many of that shape a row's pixels hold. Throws InputError, with a clause, unless theirs ends
/// so.
int64_t count_pixels_as(const ImageArrays& arrays, const Shape& shape);

/// The rows of a grid, square by square, and within each square row by row.
std::vector<int32_t> by_squares(int64_t rows, int64_t columns, int64_t side);

}  // namespace burnish
