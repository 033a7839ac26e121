#pragma once

#include "data/sample_source.h"
#include "io/tensor_file.h"
#include "model/image_arrays.h"

namespace burnish {

/// A tokenized dataset, in the safetensors file that `docs/formats.md` describes.
class TokenSet final : public SampleSource {
 public:
  /// Reads the file's header and offsets. Throws InputError.
  explicit TokenSet(const fs::path& path);

  [[nodiscard]] std::optional<int64_t> count() const override { return std::ssize(offsets_) - 1; }
  [[nodiscard]] bool is_continuous() const override { return continuous_; }
  Samples take(std::span<const int64_t> indices) override;
  [[nodiscard]] std::string place(int64_t index) const override;

  Samples take_all();
  /// The `tokenizer_fingerprint` of the model that the set was made for, or "" if unknown.
  [[nodiscard]] const std::string& tokenizer() const { return tokenizer_; }
  /// The `vocabulary_fingerprint` of the model that the set was made for, or "" if unknown.
  [[nodiscard]] const std::string& vocabulary() const { return vocabulary_; }

 private:
  std::shared_ptr<const TensorFileReader> file_;
  std::vector<int64_t> offsets_;
  std::string tokenizer_;
  std::string vocabulary_;
  bool continuous_ = false;
};

/// Returns a hash of the model's `tokenizer.json`, or "" if it has none.
std::string tokenizer_fingerprint(const fs::path& model);
/// Returns a hash of the token-to-id mapping, or "" if the model has no readable `tokenizer.json`.
/// Saving a tokenizer again, or adding special tokens to it, does not change the hash.
std::string vocabulary_fingerprint(const fs::path& model);

}  // namespace burnish
