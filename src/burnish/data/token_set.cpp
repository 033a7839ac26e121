#include "data/token_set.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "data/fingerprint.h"

namespace burnish {
namespace {

constexpr const char* kVersionKey = "burnish_token_set";
constexpr const char* kIds = "input_ids";
constexpr const char* kLabelled = "labelled";
constexpr int64_t kMaxTokenizerBytes = 1 << 30;
// This limit exceeds the bytes of the longest allowed dataset line, so no such line can reach it.
constexpr int64_t kMaxSampleTokens = 1 << 27;

template <typename T>
void read_into(const TensorFileReader& file, const std::string& name, Interval elements,
               std::vector<T>& values) {
  values.resize(elements.size());
  file.read(name, elements.begin * int64_t{sizeof(T)}, std::as_writable_bytes(std::span(values)));
}

// Returns the length of the 1-D tensor `name`, or -1 if it is missing or has another dtype or rank.
int64_t length_of(const TensorFileReader& file, const std::string& name, DType dtype) {
  const auto found = file.tensors().find(name);
  if (found == file.tensors().end()) return -1;
  const TensorInfo& tensor = found->second;
  return tensor.dtype == dtype && tensor.shape.size() == 1 ? tensor.shape[0] : -1;
}

}  // namespace

TokenSet::TokenSet(const fs::path& path) : file_(std::make_shared<TensorFileReader>(path)) {
  Metadata metadata = file_->metadata();
  if (metadata[kVersionKey] != "1") {
    throw InputError(
        "{} is not a token set of version 1: its `{}` is \"{}\". `burnish tokenize` writes one.",
        path.string(), kVersionKey, metadata[kVersionKey].substr(0, 40));
  }
  continuous_ = metadata["continuous"] == "true";
  tokenizer_ = metadata["tokenizer"];
  vocabulary_ = metadata["vocabulary"];
  const int64_t tokens = length_of(*file_, kIds, DType::kI32);
  if (const int64_t count = length_of(*file_, "row_offsets", DType::kI64); count > 0)
    read_into(*file_, "row_offsets", {0, count}, offsets_);
  if (offsets_.empty() || offsets_.front() != 0 || offsets_.back() != tokens ||
      !std::is_sorted(offsets_.begin(), offsets_.end())) {
    throw InputError(
        "{}: `input_ids` must be a list of I32, and `row_offsets` a list of I64 that rises from 0 "
        "to the number of ids. Create the token set again.",
        path.string());
  }
  for (int64_t i = 0; i + 1 < std::ssize(offsets_); ++i) {
    if (const int64_t length = offsets_[i + 1] - offsets_[i]; length > kMaxSampleTokens) {
      throw InputError("{} has {}; the limit is {}. Split it into several samples.", place(i),
                       count_of(length, "token"), count_of(kMaxSampleTokens, "token"));
    }
  }
  if (file_->tensors().contains(kLabelled) && length_of(*file_, kLabelled, DType::kU8) != tokens)
    throw InputError("{}: `labelled` must have one U8 for each of `input_ids`.", path.string());
}

Samples TokenSet::take(std::span<const int64_t> indices) {
  Samples samples;
  for (const int64_t index : indices) {
    const Interval tokens = {offsets_[index], offsets_[index + 1]};
    Sample& sample = samples.emplace_back();
    if (tokens.size() == 0) continue;
    read_into(*file_, kIds, tokens, sample);
    if (file_->tensors().contains(kLabelled)) read_into(*file_, kLabelled, tokens, sample.labelled);
    if (file_->tensors().contains(ImageArrays::name_in_file(index, kPixels)))
      sample.arrays = std::make_shared<ImageArrays>(file_, index);
  }
  return samples;
}

Samples TokenSet::take_all() {
  std::vector<int64_t> indices(offsets_.size() - 1);
  std::iota(indices.begin(), indices.end(), 0);
  return take(indices);
}

std::string TokenSet::place(int64_t index) const {
  return fmt::format("{} sample {}", file_->file().path().string(), index + 1);
}

std::string tokenizer_fingerprint(const fs::path& model) {
  const fs::path file = model / "tokenizer.json";
  return fs::is_regular_file(file) ? fingerprint(read_text(file, kMaxTokenizerBytes)) : "";
}

std::string vocabulary_fingerprint(const fs::path& model) {
  try {
    const Json vocabulary = Json::read(model / "tokenizer.json")["model"]["vocab"];
    return vocabulary.is_null() ? "" : fingerprint(vocabulary.dump());
  } catch (const Error&) {
    return "";  // A dataset of token ids needs no tokenizer.
  }
}

}  // namespace burnish
