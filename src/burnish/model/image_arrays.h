#pragma once

#include "io/safetensors.h"

namespace burnish {

inline constexpr const char* kPixels = "pixel_values";

/// What a processor made of one row's images, under its own names. It is read on demand.
class ImageArrays {
 public:
  ImageArrays(std::shared_ptr<const SafetensorsReader> file, int64_t row)
      : file_(std::move(file)), row_(row) {}

  /// The name of one sample's array in a token set.
  static std::string name_in_file(int64_t sample, const std::string& name);

  [[nodiscard]] const fs::path& path() const { return file_->file().path(); }
  [[nodiscard]] int64_t row() const { return row_; }

  /// These two throw InputError if there is no such array, of floats and of integers in turn.
  [[nodiscard]] const Shape& pixel_shape() const;
  [[nodiscard]] std::vector<int64_t> integers(const std::string& name) const;
  /// From that element on, in the stored type.
  [[nodiscard]] Tensor pixels(int64_t offset, const Shape& shape) const;

 private:
  [[nodiscard]] const TensorInfo& find(const std::string& name) const;

  std::shared_ptr<const SafetensorsReader> file_;
  int64_t row_;
};

}  // namespace burnish
