#include "files.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/hash.h"
#include "base/integers.h"
#include "base/json.h"
#include "tensor/tensor.h"

namespace burnish::fuzz {
namespace {

constexpr int64_t kWord = 8;
constexpr int64_t kMaxDataBytes = 1 << 20;

std::string word_of(uint64_t value) { return {reinterpret_cast<const char*>(&value), kWord}; }

uint64_t word_at(const std::string& file, size_t offset) {
  uint64_t value = 0;
  std::memcpy(&value, &file[offset], kWord);
  return value;
}

std::string joined(const std::string& header, const std::string& data) {
  return word_of(header.size()) + header + data;
}

// Integers are cut to the element's size, whatever its type.
std::string data_of(const Json& tensor, int64_t room) {
  const std::optional<DType> dtype = parse_dtype(tensor["dtype"].string());
  if (!dtype) tensor["dtype"].reject("an element type");
  int64_t bytes = size_of(*dtype);
  for (const int64_t size : tensor["shape"].integers(0, INT32_MAX)) {
    bytes *= size;
    if (bytes > room) tensor["shape"].reject("a smaller one");
  }
  std::string data;
  for (const int64_t value :
       tensor["values"].or_else(Json::array({})).integers(INT64_MIN, INT64_MAX))
    data += word_of(value).substr(0, size_of(*dtype));
  while (!data.empty() && std::ssize(data) < bytes) data += data;
  data.resize(bytes);
  return data;
}

}  // namespace

fs::path put_file(const fs::path& path, std::string_view contents) {
  fs::remove(path);  // Some file systems sync a file that is cut short and written again.
  std::ofstream file(path);
  BURNISH_ASSERT(file << contents << std::flush);
  return path;
}

std::string framed(const std::string& input) {
  if (!input.starts_with('{')) return input;
  const size_t end = std::min(input.find('\n'), input.size());
  return joined(input.substr(0, end), input.substr(std::min(end + 1, input.size())));
}

std::string sketched(const std::string& input) {
  Json::Members entries;
  std::string data;
  for (const auto& [name, entry] : Json::parse(input, "The sketch").members()) {
    if (name == "__metadata__") {
      Json::Members metadata = entry.members();
      for (auto& [key, value] : metadata) value = value.is_string() ? value : value.dump();
      entries.emplace_back(name, Json::object(metadata));
      continue;
    }
    const int64_t begin = std::ssize(data);
    data += data_of(entry, kMaxDataBytes - begin);
    entries.emplace_back(
        name, entry.without("values").with("data_offsets", Json::array({begin, std::ssize(data)})));
  }
  std::string header = Json::object(entries).dump();
  header.resize(round_up(std::ssize(header), kWord), ' ');
  return joined(header, data);
}

std::string balanced(std::string file) {
  const size_t start = kWord + word_at(file, 0);
  if (start + kWord > file.size()) return file;
  const uint64_t sum = word_sum(0, std::as_bytes(std::span(file)));
  return file.replace(start, kWord, word_of(word_at(file, start) - sum));
}

}  // namespace burnish::fuzz
