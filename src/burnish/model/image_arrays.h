#pragma once

#include "io/tensor_file.h"

namespace burnish {

inline constexpr const char* kPixels = "pixel_values";

/// The arrays that a processor made from one sample's images, under the processor's names. They are
/// read on demand.
class ImageArrays {
 public:
  ImageArrays(std::shared_ptr<const TensorFileReader> file, int64_t sample)
      : file_(std::move(file)), sample_(sample) {}

  /// The name of one sample's array in a token set.
  static std::string name_in_file(int64_t sample, const std::string& name);

  [[nodiscard]] const fs::path& path() const { return file_->file().path(); }
  [[nodiscard]] int64_t sample() const { return sample_; }

  /// These two throw InputError if the array is missing, or does not hold floats or integers
  /// respectively.
  [[nodiscard]] const Shape& pixel_shape() const;
  [[nodiscard]] std::vector<int64_t> integers(const std::string& name) const;
  /// Reads pixel values from element `offset` on, in their stored type.
  [[nodiscard]] Tensor pixels(int64_t offset, const Shape& shape) const;

 private:
  [[nodiscard]] const TensorInfo& find(const std::string& name) const;

  std::shared_ptr<const TensorFileReader> file_;
  int64_t sample_;
};

}  // namespace burnish
