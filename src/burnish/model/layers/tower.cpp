#include "model/layers/tower.h"

#include <cstring>

#include "base/error.h"
#include "base/text.h"
#include "model/image_arrays.h"
#include "model/parameters.h"

namespace burnish {
namespace {

Tensor as_matrix(const Tensor& x, int64_t rows) {
  return x.reshape({rows, element_count(x.shape()) / rows});
}

Tensor finite_floats(Backend& backend, const Tensor& pixels) {
  const Tensor values = backend.upload(pixels);
  if (backend.find_non_finite(values))
    throw InputError("An image's `{}` are not finite. Check its processor's settings.", kPixels);
  return ops::to_float(backend, values);
}

}  // namespace

Tensor TowerContext::tensor(const std::string& name, int64_t rows) const {
  return as_matrix(parameters.tensor(backend, name), rows);
}

Tensor TowerContext::table_row(const std::string& module, int32_t row, int64_t rows) const {
  return as_matrix(parameters.embedding_rows(backend, module, {&row, 1}), rows);
}

Tensor TowerContext::normalize(const NormSpec& norm, const Tensor& x) const {
  return parameters.norm(backend, norm)(backend, x);
}

Tensor TowerContext::pixels(const Image& image, const Shape& shape) const {
  return finite_floats(backend, image.arrays->pixels(image.offset, shape));
}

Tensor TowerContext::patches(const Image& image, int64_t tiles, int64_t channels, int64_t size,
                             int64_t patch) const {
  const Tensor lines = image.arrays->pixels(image.offset, {tiles * channels * size, size});
  const int64_t side = size / patch;
  const int64_t run = patch * size_of(lines.dtype());
  const Tensor rows(lines.dtype(), {tiles * side * side, channels * patch * patch});
  for (int64_t i = 0; i < rows.rows(); ++i) {
    const int64_t top = i / (side * side) * channels * size + i / side % side * patch;
    for (int64_t line = 0; line < channels * patch; ++line) {
      std::memcpy(rows.row<std::byte>(i) + line * run,
                  lines.row<std::byte>(top + line / patch * size + line % patch) + i % side * run,
                  run);
    }
  }
  return finite_floats(backend, rows);
}

Tensor TowerContext::convolve(const LinearSpec& kernel, const Tensor& patches) const {
  return ops::linear(backend, patches, tensor(kernel.name + ".weight", kernel.outputs),
                     kernel.bias ? tensor(kernel.name + ".bias") : Tensor());
}

void Tower::place_images(const Sample& sample, std::vector<Image>& images) const {
  const int64_t needed = sum_over(images, [](const Image& image) { return image.tokens.size(); });
  if (const int64_t found = std::count(sample.begin(), sample.end(), image_token); found != needed)
    throw InputError("it has {}, but its images need {}", count_of(found, "image token"), needed);
  auto next = sample.begin();
  for (Image& image : images) {
    next = std::find(next, sample.end(), image_token);
    image.tokens = image.tokens.plus(next - sample.begin());
    image.arrays = sample.arrays;
    const auto end = sample.begin() + image.tokens.end;
    if (std::count(next, end, image_token) != image.tokens.size())
      throw InputError("the {} tokens of one image are not consecutive", image.tokens.size());
    next = end;
  }
}

LinearSpec Tower::add_convolution(const std::string& module, const Shape& kernel, bool bias) {
  Shape shape = {width};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  add_tensor(module + ".weight", shape);
  if (bias) add_tensor(module + ".bias", {width});
  return {module, element_count(kernel), width, bias};
}

std::string Tower::add_tensor(const std::string& name, const Shape& shape) {
  tensors.push_back({name, DType::kF32, shape});
  return name;
}

int64_t count_pixels_as(const ImageArrays& arrays, const Shape& shape) {
  const Shape& whole = arrays.pixel_shape();
  if (element_count(whole) == 0 ||
      std::mismatch(shape.rbegin(), shape.rend(), whole.rbegin(), whole.rend()).first !=
          shape.rend())
    throw InputError("its `{}` have shape {}, which does not end in {}", kPixels, to_string(whole),
                     to_string(shape));
  return element_count(whole) / element_count(shape);
}

std::vector<int32_t> by_squares(int64_t rows, int64_t columns, int64_t side) {
  Intervals runs;
  for (int64_t top = 0; top < rows; top += side) {
    for (int64_t left = 0; left < columns; left += side) {
      for (int64_t y = top; y < std::min(top + side, rows); ++y)
        runs.push_back(Interval{left, std::min(left + side, columns)}.plus(y * columns));
    }
  }
  return indices_in(runs);
}

}  // namespace burnish
