#include "formats/spelling.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>
#include <set>

#include "formats/selector.h"

namespace burnish {
namespace {

bool replace_start(std::string& name, std::string_view from, std::string_view to) {
  if (!name.starts_with(from)) return false;
  name.replace(0, from.size(), to);
  return true;
}

// Where the part of a name starts that no runtime changes, if it is a tower's.
std::optional<size_t> tower_start(const std::string& name) {
  for (const char* tower :
       {"visual.", "vision_tower.", "vision_model.", "multi_modal_projector", "connector."}) {
    if (const size_t start = name.find(tower); start != std::string::npos) return start;
  }
  return std::nullopt;
}

// Empty for a name that does not move. A tower has `layers` too, so where one is among the names,
// the language model's patterns have to keep out of it.
std::string pattern_of(const std::string& name, bool beside_towers) {
  if (const std::optional<size_t> start = tower_start(name)) {
    const std::string rest = name.substr(*start);
    for (const std::string_view outer : {"vision_tower.vision_model.", "vision_tower."}) {
      if (rest.starts_with(outer))
        return R"(re:.*vision_tower\.(vision_model\.)?)" +
               Selector::escape(rest.substr(outer.size())) + "$";
    }
    return "re:.*" + Selector::escape(rest) + "$";
  }
  const size_t start = name.find(".layers.");
  if (start == std::string::npos) return "";
  return (beside_towers ? "re:(?!.*vision).*" : "re:.*") + Selector::escape(name.substr(start)) +
         "$";
}

// From the widest, which takes that layer of every block, to the name itself.
std::vector<std::string> spellings_of(const std::string& name, bool beside_towers) {
  const std::string one = pattern_of(name, beside_towers);
  if (one.empty()) return {name};
  std::string every;
  for (size_t i = 0; i < one.size(); ++i) {
    size_t end = i;
    while (i > 0 && one[i - 1] == '.' && std::isdigit(static_cast<unsigned char>(one[end])) != 0)
      ++end;
    if (end > i && one[end] == '\\') {
      every += "\\d+";
      i = end;
    }
    every += one[i];
  }
  return {every, one, name};
}

}  // namespace

std::string without_weight(const std::string& name) {
  return name.ends_with(".weight") ? name.substr(0, name.rfind('.')) : name;
}

std::string loaded_name(std::string name, bool composite) {
  constexpr std::string_view kMixtral = ".block_sparse_moe.";
  if (const size_t at = name.find(kMixtral); at != std::string::npos) {
    name.replace(at, kMixtral.size(), ".mlp.");
    for (const auto& [from, to] :
         {std::pair{".w1", ".gate_proj"}, {".w3", ".up_proj"}, {".w2", ".down_proj"}}) {
      if (name.ends_with(from)) name.replace(name.size() - 3, 3, to);
    }
  }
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

std::vector<std::vector<std::string>> under_any_prefix(
    const std::vector<std::vector<std::string>>& lists) {
  const bool towers = std::any_of(lists.begin(), lists.end(), [](const auto& names) {
    return std::any_of(names.begin(), names.end(), tower_start);
  });
  std::map<std::string, std::set<size_t>> users;
  for (size_t i = 0; i < lists.size(); ++i) {
    for (const std::string& name : lists[i]) {
      for (const std::string& spelling : spellings_of(name, towers)) users[spelling].insert(i);
    }
  }
  std::vector<std::vector<std::string>> result;
  for (const std::vector<std::string>& names : lists) {
    std::set<std::string> selectors;
    for (const std::string& name : names) {
      for (const std::string& spelling : spellings_of(name, towers)) {
        if (users[spelling].size() > 1 && spelling != name) continue;
        selectors.insert(spelling);
        break;
      }
    }
    result.emplace_back(selectors.begin(), selectors.end());
  }
  return result;
}

}  // namespace burnish
