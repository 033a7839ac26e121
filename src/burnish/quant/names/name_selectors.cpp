#include "quant/names/name_selectors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "quant/names/selector.h"
#include "quant/names/spelling.h"

namespace burnish {
namespace {

using Indices = std::vector<int64_t>;
using IndexSet = std::set<Indices>;
// For each name pattern in a list, this holds the indices with which it occurs.
using Patterns = std::map<std::string, IndexSet>;

constexpr std::string_view kAnyIndex = "\\d+";

// Returns where the shortest useful suffix of a pattern starts: at the module list that holds its
// block, as in "layers.#.mlp.up_proj", or else at its parent module.
size_t shortest_ending(const std::string& pattern) {
  if (pattern.starts_with('#')) return 0;
  const size_t end = std::min(pattern.find(".#"), pattern.rfind('.'));
  const size_t start = end == std::string::npos || end == 0 ? 0 : pattern.rfind('.', end - 1) + 1;
  const std::string_view ending = std::string_view(pattern).substr(start);
  const bool is_prefix = ending.starts_with("model.") || ending.starts_with("language_model.");
  return is_prefix && ending.find('#') == std::string::npos ? end + 1 : start;
}

// Returns the indices of the names in other lists that end in `ending`, or that equal it if `whole`
// is set.
IndexSet conflicts_of(const std::string& ending, bool whole, std::span<const Patterns> lists,
                      const Patterns& own) {
  const auto count = std::ranges::count(ending, '#');
  IndexSet conflicts;
  for (const Patterns& list : lists) {
    if (&list == &own) continue;
    for (const auto& [pattern, index_set] : list) {
      if (pattern != ending && (whole || !pattern.ends_with("." + ending))) continue;
      for (const Indices& indices : index_set)
        conflicts.emplace(indices.end() - count, indices.end());
    }
  }
  return conflicts;
}

bool overlap(const IndexSet& own, const IndexSet& conflicts) {
  return std::ranges::any_of(own, [&](const Indices& indices) {
    return conflicts.contains(indices) ||
           (!conflicts.empty() && std::ranges::count(indices, IndexedName::kAny) > 0);
  });
}

// Returns alternatives that together match `own` and none of `conflicts`. Each alternative has one
// regex for each `#` of the name. Indices are listed explicitly only where they have to be.
std::vector<std::vector<std::string>> index_expressions(const IndexSet& own,
                                                        const IndexSet& conflicts) {
  const size_t count = own.begin()->size();
  if (conflicts.empty()) return {std::vector(count, std::string(kAnyIndex))};
  if (count == 0) return {};
  const auto by_first = [](const IndexSet& set) {
    std::map<int64_t, IndexSet> rest;
    for (const Indices& indices : set) rest[indices[0]].emplace(indices.begin() + 1, indices.end());
    return rest;
  };
  std::map<int64_t, IndexSet> conflict_rests = by_first(conflicts);
  // The first indices are grouped by the regexes for the remaining indices.
  std::map<std::vector<std::string>, Indices> firsts;
  for (const auto& [first, rest] : by_first(own)) {
    if (first == IndexedName::kAny) continue;
    for (const auto& following : index_expressions(rest, conflict_rests[first]))
      firsts[following].push_back(first);
  }
  std::vector<std::vector<std::string>> result;
  for (const auto& [following, values] : firsts) {
    const std::string choices = fmt::format("{}", fmt::join(values, "|"));
    std::vector<std::string>& expressions = result.emplace_back(following);
    expressions.insert(expressions.begin(), values.size() > 1 ? "(" + choices + ")" : choices);
  }
  return result;
}

std::string selector_of(const std::string& ending, bool whole,
                        std::span<const std::string> expressions) {
  std::string text = whole ? "re:" : R"(re:(.*\.)?)";
  for (const char letter : ending) {
    text += letter == '#' ? expressions.front() : Selector::escape({letter});
    if (letter == '#') expressions = expressions.subspan(1);
  }
  return text + "$";
}

// Extends the suffix by one name component at a time, until it matches no name of another list.
void add_selectors(const std::string& pattern, const IndexSet& own, std::span<const Patterns> lists,
                   const Patterns& own_list, std::set<std::string>& selectors) {
  size_t start = shortest_ending(pattern);
  bool whole = false;
  IndexSet conflicts = conflicts_of(pattern.substr(start), whole, lists, own_list);
  while (!whole && overlap(own, conflicts)) {
    whole = start == 0;
    start = start < 2 ? 0 : pattern.rfind('.', start - 2) + 1;
    conflicts = conflicts_of(pattern.substr(start), whole, lists, own_list);
  }
  for (const std::vector<std::string>& expressions : index_expressions(own, conflicts)) {
    // llm-compressor lists the LM head by its plain name, and other tools look for that name.
    const bool is_plain = pattern.find('.') == std::string::npos && expressions.empty();
    selectors.insert(is_plain ? pattern : selector_of(pattern.substr(start), whole, expressions));
  }
}

}  // namespace

std::vector<std::vector<std::string>> selectors_for(
    const std::vector<std::vector<std::string>>& lists, bool has_vllm_names) {
  std::vector<Patterns> patterns(lists.size());
  for (size_t i = 0; i < lists.size(); ++i) {
    for (const std::string& name : lists[i]) {
      IndexedName indexed = split_indices(name);
      const auto has_it = [&](const Patterns& list) {
        const auto found = list.find(indexed.pattern);
        return found != list.end() && found->second.contains(indexed.indices);
      };
      if (std::ranges::none_of(std::span(patterns).first(i), has_it))
        patterns[i][indexed.pattern].insert(std::move(indexed.indices));
    }
  }
  std::vector<std::vector<std::string>> result;
  for (const Patterns& list : patterns) {
    std::set<std::string> selectors;
    for (const auto& [pattern, own] : list) add_selectors(pattern, own, patterns, list, selectors);
    for (std::string& text : result.emplace_back(selectors.begin(), selectors.end())) {
      for (size_t at = 0; has_vllm_names && (at = text.find("\\.", at)) != std::string::npos;)
        text.replace(at, 2, "[.]");
    }
  }
  return result;
}

}  // namespace burnish
