#include "data/id_lines.h"

#include <algorithm>
#include <fstream>

#include "base/error.h"
#include "base/json.h"
#include "base/text.h"

namespace burnish {
namespace {

// Finds the first `most` non-blank lines. A line that runs past the buffer is read again, into a
// buffer twice as long as the part seen.
std::vector<IdLines::Line> find_lines(const File& file, size_t most = SIZE_MAX) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr int64_t kLeastBuffer = 1 << 20;
  const int64_t size = file.size();
  std::vector<IdLines::Line> lines;
  std::string buffer;
  int64_t buffer_begin = 0;
  for (int64_t begin = 0, number = 1; begin < size && lines.size() < most;) {
    const std::string_view rest = std::string_view(buffer).substr(begin - buffer_begin);
    std::string_view line = rest.substr(0, rest.find('\n'));
    if (std::ssize(line) > Json::kMaxBytes) {
      throw InputError("{} line {} is longer than the limit of {}. Write one sample per line.",
                       file.path().string(), number, byte_size(Json::kMaxBytes));
    }
    const int64_t end = begin + std::ssize(line);
    if (line.size() == rest.size() && end < size) {
      buffer_begin = begin;
      const int64_t wanted = std::clamp(2 * std::ssize(line), kLeastBuffer, Json::kMaxBytes + 1);
      buffer.resize(std::min(wanted, size - begin));
      file.read(begin, std::as_writable_bytes(std::span(buffer)));
      continue;
    }
    if (number == 1 && line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    if (line.find_first_not_of(" \t\r") != std::string_view::npos)
      lines.push_back({{end - std::ssize(line), end}, number});
    begin = end + 1;
    ++number;
  }
  return lines;
}

std::string read_line(const File& file, const IdLines::Line& line) {
  std::string text(line.bytes.size(), 0);
  file.read(line.bytes.begin, std::as_writable_bytes(std::span(text)));
  return text;
}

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
    : file_(File::open(path)), vocabulary_(vocabulary), lines_(find_lines(file_)) {}

bool IdLines::suits(const fs::path& path) {
  // A whole JSON array of samples may be on one line, which is too long to read here.
  if (char first = 0; std::ifstream(path) >> first && first == '[') return false;
  const File file = File::open(path);
  const std::vector<Line> lines = find_lines(file, 1);
  const std::string first = lines.empty() ? "" : read_line(file, lines[0]);
  if (first.find("\"input_ids\"") == std::string::npos ||
      first.find("\"pixel_values\"") != std::string::npos)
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
    const Json line = Json::parse(read_line(file_, lines_[index]), place(index));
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
