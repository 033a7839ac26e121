#include "runtimes/gpu_models.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

using Words = std::vector<std::string>;

struct Generation {
  int capability;
  Words names;
};

// The first name whose words all occur in the input wins, so "RTX 6000 Ada" must precede "RTX
// 6000".
std::vector<Generation> generations() {
  return {
      {121, {"GB10", "DGX Spark"}},
      {120, {"RTX 5090", "RTX 5080", "RTX 5070", "RTX 5060", "RTX 5050", "RTX PRO"}},
      {103, {"B300", "GB300"}},
      {100, {"B200", "B100", "GB200"}},
      {90, {"H100", "H200", "H800", "H20", "GH200"}},
      {89,
       {"L4", "L20", "L40", "L40S", "RTX 4090", "RTX 4080", "RTX 4070", "RTX 4060", "RTX 4050",
        "RTX Ada"}},
      {87, {"Orin"}},
      {86,
       {"A10", "A10G", "A40", "A16", "A2", "A6000", "A5500", "A5000", "A4500", "A4000", "A2000",
        "RTX 3090", "RTX 3080", "RTX 3070", "RTX 3060", "RTX 3050"}},
      {80, {"A100", "A800", "A30"}},
      {75, {"T4", "RTX 2080", "RTX 2070", "RTX 2060", "Quadro RTX", "Titan RTX"}},
      {70, {"V100", "V100S"}},
      {61, {"P40", "P4"}},
      {60, {"P100"}},
  };
}

bool is_number(const std::string& word) {
  return !word.empty() && word[0] >= '0' && word[0] <= '9';
}

// Splits "GeForce RTX4090Ti" into geforce, rtx, 4090 and ti.
Words words_of(const std::string& text) {
  Words words(1);
  for (const unsigned char letter : lower_case(text)) {
    const std::string& word = words.back();

    const bool ends =
        word == "rtx" || word == "sm" || (is_number(word) && std::isalpha(letter) != 0);
    if (!word.empty() && (ends || std::isalnum(letter) == 0)) words.emplace_back();
    if (std::isalnum(letter) != 0) words.back() += static_cast<char>(letter);
  }
  if (words.size() > 1 && words.back().empty()) words.pop_back();
  return words;
}

// Returns the digits of a compute capability written as "sm_90a", "8.9" or "89".
std::string capability_in(Words words) {
  if (words[0] == "sm") words.erase(words.begin());
  if (words.size() > 1 && (words.back() == "a" || words.back() == "f")) words.pop_back();
  return words.size() == 2 && words[1].size() == 1 ? words[0] + words[1]
                                                   : (words.size() == 1 ? words[0] : "");
}

}  // namespace

std::string GpuModel::description() const {
  return fmt::format("{} (compute capability {}.{})", name, capability / 10, capability % 10);
}

std::vector<std::string> gpu_names() {
  Words all;
  for (const auto& [capability, names] : generations())
    all.insert(all.end(), names.begin(), names.end());
  return all;
}

GpuModel find_gpu_model(const std::string& text) {
  const Words typed = words_of(text);
  const auto is_typed = [&](const std::string& word) {
    return std::ranges::count(typed, word) > 0;
  };
  for (const auto& [capability, names] : generations()) {
    if (capability_in(typed) == std::to_string(capability))
      return {fmt::format("sm_{}", capability), capability};
    for (const std::string& name : names) {
      Words words = words_of(name);
      if (is_number(words.back())) words = {words.back()};  // "4090" alone is enough.
      if (std::ranges::all_of(words, is_typed)) return {name, capability};
    }
  }
  throw InputError(
      "Unknown GPU \"{}\"; the nearest is {}. Only NVIDIA GPUs are known, by name or by compute "
      "capability, as in H100, \"RTX 4090\" or 8.9.",
      text, nearest(text, gpu_names()));
}

}  // namespace burnish
