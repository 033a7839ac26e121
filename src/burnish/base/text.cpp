#include "base/text.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>

#include "base/error.h"

namespace burnish {
namespace {

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> costs(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : a) {
    size_t diagonal = costs[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replace = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(costs[j], std::min({replace, costs[j] + 1, costs[j - 1] + 1}));
    }
  }
  return costs.back();
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string list_of(const std::vector<std::string>& items, size_t limit) {
  if (items.size() <= limit) return fmt::format("{}", fmt::join(items, ", "));
  return fmt::format("{} and {} more", fmt::join(std::span(items).first(limit), ", "),
                     items.size() - limit);
}

std::string nearest(std::string_view name, const std::vector<std::string>& candidates) {
  std::string best;
  const std::string typed = lower_case(name);
  size_t least = SIZE_MAX;
  for (const std::string& candidate : candidates) {
    const std::string known = lower_case(candidate);
    size_t distance = 2 * edit_distance(typed, known);
    // A long name that contains the typed text should beat a short name that is unrelated to it.
    if (typed.size() > 3 && known.find(typed) != std::string::npos)
      distance = std::min(distance, 4 + distance / 8);
    if (distance < least) {
      least = distance;
      best = candidate;
    }
  }
  return best;
}

std::string byte_size(int64_t bytes) {
  if (bytes < 1000) return count_of(bytes, "byte");
  constexpr std::array kUnits = {"kB", "MB", "GB", "TB"};
  double value = static_cast<double>(bytes) / 1000;
  size_t unit = 0;
  for (; value >= 1000 && unit + 1 < kUnits.size(); ++unit) value /= 1000;
  return fmt::format("{:.1f} {}", value, kUnits[unit]);
}

int64_t parse_byte_size(std::string_view text, std::string_view option) {
  std::string typed = lower_case(text);
  std::erase(typed, ' ');
  double value = 0;
  const char* end = typed.data() + typed.size();
  const std::string_view unit(std::from_chars(typed.data(), end, value).ptr, end);
  if (const size_t power = std::string_view("kmgt").find(unit.substr(0, 1));
      power != std::string_view::npos && unit.size() > 1 &&
      (unit.substr(1) == "b" || unit.substr(1) == "ib")) {
    value *= std::pow(unit.size() == 3 ? 1024 : 1000, power + 1);
  } else if (!unit.empty() && unit != "b") {
    value = 0;
  }
  if (value >= 1 && value < 1e18) return std::llround(value);
  throw InputError(
      "{} is \"{}\"; expected a size such as 8GB or 1.5GiB. kB, MB, GB and TB are powers of 1000, "
      "and KiB, MiB, GiB and TiB of 1024.",
      option, text);
}

std::string shell_word(const std::string& text) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@%";
  if (!text.empty() && text.find_first_not_of(kPlain) == std::string::npos) return text;
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

std::string count_of(int64_t count, std::string_view noun) {
  std::string digits = std::to_string(count);
  for (int64_t at = std::ssize(digits) - 3; at > 0; at -= 3) digits.insert(at, ",");
  return fmt::format("{} {}{}", digits, noun, count == 1 ? "" : "s");
}

}  // namespace burnish
