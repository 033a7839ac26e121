#include "data/token_set.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "checkpoint/safetensors.h"

namespace burnish {
namespace {

constexpr const char* kVersionKey = "burnish_token_set";

// The lines of a file that are not blank.
class LineReader {
 public:
  explicit LineReader(const fs::path& path) : path_(File::open(path).path()), stream_(path) {}

  /// Valid until the next call.
  std::optional<std::string_view> next() {
    char* const text = buffer_.row<char>(0);
    while (stream_.getline(text, buffer_.columns())) {
      std::string_view line(text, stream_.gcount() - (stream_.eof() ? 0 : 1));
      if (++number_ == 1 && line.starts_with(kByteOrderMark)) {
        line.remove_prefix(kByteOrderMark.size());
      }
      if (line.find_first_not_of(" \t\r") != std::string_view::npos) return line;
    }
    if (stream_.bad()) fail_on_path("read", path_, errno);
    if (stream_.eof()) return std::nullopt;
    throw InputError("{} line {} is longer than the limit of {}. Write one row a line.", path_,
                     number_ + 1, byte_size(Json::kMaxBytes));
  }

  [[nodiscard]] std::string place() const { return fmt::format("{} line {}", path_, number_); }

 private:
  static constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

  std::string path_;
  std::ifstream stream_;
  Tensor buffer_{DType::kU8, {Json::kMaxBytes}};  // Pages that no line reaches cost nothing.
  int64_t number_ = 0;
};

// `place` is called only for a message.
template <typename Ids, typename Place>
void add_row(TokenSet& set, const Ids& ids, int64_t vocabulary, Place place) {
  for (const int64_t id : ids) {
    if (id < 0 || id >= vocabulary) reject_token(place(), id, vocabulary);
  }
  if (ids.empty()) {
    ++set.empty_rows;
  } else {
    set.rows.emplace_back(ids.begin(), ids.end());
  }
}

std::vector<int64_t> unpadded_ids(const Json& row) {
  std::vector<int64_t> ids = row["input_ids"].integers(INT64_MIN, INT64_MAX);
  if (row["attention_mask"].is_null()) return ids;
  const std::vector<int64_t> mask = row["attention_mask"].integers(0, 1);
  if (mask.size() != ids.size()) {
    row["attention_mask"].reject(fmt::format("{} entries, one for each id", ids.size()));
  }
  std::vector<int64_t> kept;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (mask[i] == 1) kept.push_back(ids[i]);
  }
  return kept;
}

}  // namespace

TokenSet read_token_set(const fs::path& path, const std::string& origin, int64_t vocabulary) {
  const SafetensorsReader file(path);
  Metadata metadata = file.metadata();
  if (metadata[kVersionKey] != "1") {
    throw InputError("{} is not a token set of version 1: its `{}` is \"{}\".", origin, kVersionKey,
                     metadata[kVersionKey]);
  }
  const Tensor ids = file.read("input_ids");
  const Tensor offsets = file.read("row_offsets");
  const std::span<const int64_t> ends(offsets.row<int64_t>(0), offsets.bytes().size() / 8);
  if (ids.dtype() != DType::kI32 || ids.shape().size() != 1 || offsets.dtype() != DType::kI64 ||
      ends.empty() || ends.front() != 0 || ends.back() != ids.columns() ||
      !std::is_sorted(ends.begin(), ends.end())) {
    throw InputError(
        "{}: `input_ids` must be a list of I32, and `row_offsets` I64 that rise from "
        "0 to its length.",
        origin);
  }
  TokenSet set{.continuous = metadata["continuous"] == "true"};
  for (size_t row = 1; row < ends.size(); ++row) {
    add_row(set, std::span(ids.row<int32_t>(0) + ends[row - 1], ends[row] - ends[row - 1]),
            vocabulary, [&] { return fmt::format("{} row {}", origin, row); });
  }
  return set;
}

bool holds_json_lines(const fs::path& path) {
  std::array<char, 256> start{};
  std::ifstream(path).getline(start.data(), start.size());
  const std::string_view line = start.data();
  const auto has = [&](const char* key) { return line.find(key) != std::string_view::npos; };
  return line.find('{') <= 3 && (has("\"messages\":") || has("\"input_ids\":") || has("\"text\":"));
}

bool holds_id_lines(const fs::path& path) {
  // A whole array of rows may be one line, too long to read as such.
  if (char first = 0; std::ifstream(path) >> first && first == '[') return false;
  LineReader lines(path);
  const std::optional<std::string_view> first = lines.next();
  return first && first->find("\"input_ids\"") != std::string_view::npos;
}

TokenSet read_id_lines(const fs::path& path, int64_t vocabulary) {
  TokenSet set;
  LineReader lines(path);
  while (const std::optional<std::string_view> line = lines.next()) {
    add_row(set, unpadded_ids(Json::parse(*line, lines.place())), vocabulary,
            [&] { return lines.place(); });
  }
  return set;
}

bool is_blank(const fs::path& path) {
  char first = 0;
  return !(std::ifstream(File::open(path).path()) >> first);
}

void reject_token(const std::string& place, int64_t id, int64_t vocabulary) {
  throw InputError(
      "{}: token {} is outside the model's vocabulary, 0 to {}. Use the model's own "
      "tokenizer.",
      place, id, vocabulary - 1);
}

std::vector<int64_t> lengths_of(std::span<const TokenRow> rows) {
  std::vector<int64_t> lengths;
  for (const TokenRow& row : rows) lengths.push_back(std::ssize(row));
  return lengths;
}

int64_t token_count(std::span<const TokenRow> rows) {
  int64_t count = 0;
  for (const TokenRow& row : rows) count += std::ssize(row);
  return count;
}

}  // namespace burnish
