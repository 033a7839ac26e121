#include "quant/names/spelling.h"

#include <algorithm>
#include <cctype>

namespace burnish {
namespace {

bool replace_start(std::string& name, std::string_view from, std::string_view to) {
  if (!name.starts_with(from)) return false;
  name.replace(0, from.size(), to);
  return true;
}

}  // namespace

std::string without_weight(const std::string& name) {
  return name.ends_with(".weight") ? name.substr(0, name.rfind('.')) : name;
}

std::string loaded_name(std::string name, bool composite) {
  if (!composite || name == "lm_head" || replace_start(name, "language_model.lm_head", "lm_head") ||
      replace_start(name, "language_model.model.", "model.language_model.") ||
      replace_start(name, "model.layers.", "model.language_model.layers.")) {
    return name;
  }
  return name.starts_with("model.") ? name : "model." + name;
}

std::string older_name(std::string name, bool composite) {
  if (composite && !replace_start(name, "model.language_model.", "language_model.model.") &&
      !replace_start(name, "lm_head", "language_model.lm_head")) {
    replace_start(name, "model.", "");
  }
  return name;
}

std::string without_prefixes(const std::string& name) {
  std::string result = "." + name;
  for (const std::string_view part : {".model.", ".language_model.", ".vision_model."}) {
    for (size_t at = result.find(part); at != std::string::npos; at = result.find(part))
      result.replace(at, part.size(), ".");
  }
  return result.substr(1);
}

IndexedName split_indices(std::string_view name) {
  constexpr size_t kMostDigits = 9;
  const auto is_digit = [](unsigned char letter) { return std::isdigit(letter) != 0; };
  IndexedName result;
  for (size_t start = 0; start <= name.size();) {
    const std::string_view part = name.substr(start, name.find('.', start) - start);
    if (start > 0) result.pattern += '.';
    start += part.size() + 1;
    const bool is_index = !part.empty() && part.size() <= kMostDigits &&
                          std::ranges::all_of(part, is_digit) && (part == "0" || part[0] != '0');
    if (is_index) result.indices.push_back(std::stoll(std::string(part)));
    result.indices.insert(result.indices.end(), std::ranges::count(part, '#'), IndexedName::kAny);
    result.pattern += is_index ? "#" : part;
  }
  return result;
}

}  // namespace burnish
