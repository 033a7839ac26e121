#include "base/json_extent.h"

#include <algorithm>
#include <array>

#include "base/json.h"

namespace burnish {
namespace {

size_t closing_quote(std::string_view text, size_t opening) {
  size_t at = opening + 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return at;
}

}  // namespace

JsonExtent::JsonExtent(std::string_view text) {
  // The number of keys seen so far in each open object.
  std::array<int64_t, Json::kMaxDepth + 2> keys{};
  int level = 0;
  bool opened = false;  // Whether only whitespace has followed the last opening bracket.
  for (size_t at = 0; at < text.size() && depth <= Json::kMaxDepth; ++at) {
    const char letter = text[at];
    if (letter == ' ' || letter == '\n' || letter == '\t' || letter == '\r') continue;
    const bool closes = letter == ']' || letter == '}';
    if (letter == ',' || (opened && !closes)) ++values;
    opened = letter == '[' || letter == '{';
    if (opened) {
      keys[++level] = 0;
      depth = std::max(depth, level);
    } else if (closes) {
      level = std::max(level - 1, 0);
    } else if (letter == ':') {
      most_keys = std::max(most_keys, ++keys[level]);
    } else if (letter == '"') {
      at = closing_quote(text, at);
    }
  }
}

}  // namespace burnish
