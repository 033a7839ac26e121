#include "data/id_lines.h"

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace burnish {
namespace {

// Reads the non-blank lines of a file.
class LineReader {
 public:
  explicit LineReader(const fs::path& path) : file_(File::open(path)), size_(file_.size()) {}

  /// The returned line is valid until the next call.
  std::optional<std::string_view> next() {
    while (end_ + 1 < size_) {
      std::string_view line = read_line();
      if (++number_ == 1 && line.starts_with(kByteOrderMark))
        line.remove_prefix(kByteOrderMark.size());
      if (line.find_first_not_of(" \t\r") != std::string_view::npos) return line;
    }
    return std::nullopt;
  }

  /// The number and the end offset of the line that was returned last.
  [[nodiscard]] int64_t number() const { return number_; }
  [[nodiscard]] int64_t end() const { return end_; }

 private:
  static constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  static constexpr int64_t kLeastWindow = 1 << 20;

  // A line that runs past the buffer is read again, into a buffer twice as long as the part seen.
  std::string_view read_line() {
    const int64_t begin = end_ + 1;
    while (true) {
      const std::string_view rest = std::string_view(window_).substr(begin - window_begin_);
      const std::string_view line = rest.substr(0, rest.find('\n'));
      if (std::ssize(line) > Json::kMaxBytes) {
        throw InputError("{} line {} is longer than the limit of {}. Write one sample per line.",
                         file_.path().string(), number_ + 1, byte_size(Json::kMaxBytes));
      }
      end_ = begin + std::ssize(line);
      if (line.size() < rest.size() || end_ == size_) return line;
      window_begin_ = begin;
      const int64_t wanted = std::clamp(2 * std::ssize(line), kLeastWindow, Json::kMaxBytes + 1);
      window_.resize(std::min(wanted, size_ - begin));
      file_.read(begin, std::as_writable_bytes(std::span(window_)));
    }
  }

  File file_;
  int64_t size_;
  std::string window_;
  int64_t window_begin_ = 0;
  int64_t number_ = 0;
  int64_t end_ = -1;
};

// Reads a list with one entry per token id. A null `list` gives all ones.
std::vector<int64_t> per_token_list(const Json& list, size_t ids, int64_t min, int64_t max) {
  std::vector<int64_t> values =
      list.is_null() ? std::vector<int64_t>(ids, 1) : list.integers(min, max);
  if (values.size() != ids) list.reject(fmt::format("{} entries, one for each id", ids));
  return values;
}

Sample read_sample(const Json& line, int64_t vocabulary) {
  const std::vector<int64_t> ids = line["input_ids"].integers(INT64_MIN, INT64_MAX);
  const std::vector<int64_t> mask = per_token_list(line["attention_mask"], ids.size(), 0, 1);
  const std::vector<int64_t> labels =
      per_token_list(line["labels"], ids.size(), INT64_MIN, INT64_MAX);
  Sample sample;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (mask[i] == 0) continue;
    if (ids[i] < 0 || ids[i] >= vocabulary) reject_token(line.location(), ids[i], vocabulary);
    sample.push_back(static_cast<int32_t>(ids[i]));
    sample.labelled.push_back(labels[i] >= 0 ? 1 : 0);
  }
  if (line["labels"].is_null()) sample.labelled = {};
  return sample;
}

}  // namespace

IdLines::IdLines(const fs::path& path, int64_t vocabulary)
    : file_(File::open(path)), vocabulary_(vocabulary) {
  LineReader reader(path);
  while (const std::optional<std::string_view> line = reader.next())
    lines_.push_back({{reader.end() - std::ssize(*line), reader.end()}, reader.number()});
}

bool IdLines::suits(const fs::path& path) {
  // A whole JSON array of samples may be on one line, which is too long to read here.
  if (char first = 0; std::ifstream(path) >> first && first == '[') return false;
  LineReader reader(path);
  const std::string_view first = reader.next().value_or("");
  if (first.find("\"input_ids\"") == std::string_view::npos ||
      first.find("\"pixel_values\"") != std::string_view::npos)
    return false;
  // pandas also saves a whole table as one line. Then `input_ids` is not a list of numbers.
  if (first[first.find_last_not_of(" \t\r")] == ',') return false;
  try {
    const Json ids = Json::parse(first, path.string())["input_ids"];
    return ids.is_array() && !ids.dump().starts_with("[[");
  } catch (const Error&) {
    return true;  // `take` reports what is wrong with the line.
  }
}

Samples IdLines::take(std::span<const int64_t> indices) {
  Samples samples;
  for (const int64_t index : indices) {
    std::string text(lines_[index].bytes.size(), 0);
    file_.read(lines_[index].bytes.begin, std::as_writable_bytes(std::span(text)));
    const Json line = Json::parse(text, place(index));
    if (!line["pixel_values"].is_null())
      line["pixel_values"].reject("none, as on the first line. Put a sample with images first");
    samples.push_back(read_sample(line, vocabulary_));
  }
  return samples;
}

std::string IdLines::place(int64_t index) const {
  return fmt::format("{} line {}", file_.path().string(), lines_[index].number);
}

}  // namespace burnish
