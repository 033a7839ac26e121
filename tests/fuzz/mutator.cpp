// Most changes to single bytes only break JSON or YAML, and then test nothing but the parser. So
// most mutations here swap one whole value or key for another.

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed);
// NOLINTEND(readability-identifier-naming)

namespace {

using Random = std::minstd_rand;

// Those on either side of a limit or of a type's range, and one of every other kind.
constexpr auto kOddValues = std::to_array<std::string_view>({"0",
                                                             "1",
                                                             "2",
                                                             "3",
                                                             "-1",
                                                             "64",
                                                             "4096",
                                                             "16384",
                                                             "16777216",
                                                             "2147483647",
                                                             "2147483648",
                                                             "4294967296",
                                                             "1152921504606846976",
                                                             "9223372036854775807",
                                                             "-9223372036854775808",
                                                             "18446744073709551615",
                                                             "0.5",
                                                             "1e-320",
                                                             "1e308",
                                                             "null",
                                                             "true",
                                                             "false",
                                                             "[]",
                                                             "{}",
                                                             "[0]",
                                                             "[[]]",
                                                             R"("")",
                                                             R"("..")",
                                                             R"("\u0000")",
                                                             R"("é")",
                                                             R"("re:(.*)*\\d")"});

bool in_word(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '.' ||
         letter == '-';
}

// Words, strings with their quotes, and lists and objects with their brackets.
std::vector<std::string_view> parts_of(std::string_view text) {
  std::vector<std::string_view> parts;
  std::vector<size_t> open;
  for (size_t at = 0; at < text.size(); ++at) {
    size_t begin = at;
    if (text[at] == '"') {
      at = std::min(text.find('"', at + 1), text.size() - 1);
    } else if (in_word(text[at])) {
      while (at + 1 < text.size() && in_word(text[at + 1])) ++at;
    } else if ((text[at] == ']' || text[at] == '}') && !open.empty()) {
      begin = open.back();
      open.pop_back();
    } else {
      if (text[at] == '[' || text[at] == '{') open.push_back(at);
      continue;
    }
    parts.push_back(text.substr(begin, at + 1 - begin));
  }
  return parts;
}

std::string_view any_of(const auto& choices, Random& random) {
  return choices[random() % choices.size()];
}

std::string replacement(std::string_view part, const std::vector<std::string_view>& parts,
                        Random& random) {
  switch (random() % 8) {
    case 0:
    case 1: return std::string(any_of(parts, random));
    case 2: return std::string(part) + ", " + std::string(part);
    case 3: return std::string(part).insert(part.size() / 2, 1 << random() % 12, 'a');
    default: return std::string(any_of(kOddValues, random));
  }
}

}  // namespace

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  Random random(seed);
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  const std::vector<std::string_view> parts = parts_of(text);
  if (parts.empty() || random() % 3 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string_view part = any_of(parts, random);
  std::string changed(text);
  changed.replace(part.data() - text.data(), part.size(), replacement(part, parts, random));
  return changed.copy(reinterpret_cast<char*>(data), max_size);
}
