#pragma once

#include "checkpoint/safetensors.h"
#include "data/row_source.h"

namespace burnish {

inline constexpr const char* kPixels = "pixel_values";

/// What a processor made of one row's images, under its own names. It is read on demand.
class ImageArrays {
 public:
  ImageArrays(std::shared_ptr<const SafetensorsReader> file, int64_t row)
      : file_(std::move(file)), row_(row) {}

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

/// A dataset once it is tokens: the file that `docs/formats.md` describes.
class TokenSet final : public RowSource {
 public:
  /// Reads its header and offsets. Throws InputError.
  explicit TokenSet(const fs::path& path);

  [[nodiscard]] std::optional<int64_t> count() const override { return std::ssize(offsets_) - 1; }
  [[nodiscard]] bool is_continuous() const override { return continuous_; }
  TokenRows take(std::span<const int64_t> indices) override;
  [[nodiscard]] std::string place(int64_t index) const override;

  TokenRows take_all();
  /// The `tokenizer_fingerprint` of the model that it was made for, if that is known.
  [[nodiscard]] const std::string& tokenizer() const { return tokenizer_; }
  /// The `vocabulary_fingerprint` of that model, if that is known.
  [[nodiscard]] const std::string& vocabulary() const { return vocabulary_; }

 private:
  std::shared_ptr<const SafetensorsReader> file_;
  std::vector<int64_t> offsets_;
  std::string tokenizer_;
  std::string vocabulary_;
  bool continuous_ = false;
};

/// Empty for a model that has no `tokenizer.json`.
std::string tokenizer_fingerprint(const fs::path& model);
/// A hash of which token has which id. Saving a tokenizer again, or adding special tokens to it,
/// does not change it. Empty for a model that has no `tokenizer.json` that can be read.
std::string vocabulary_fingerprint(const fs::path& model);

}  // namespace burnish
