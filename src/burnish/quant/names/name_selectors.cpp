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
using Patterns = std::map<std::string, IndexSet>;  // The indices of a list's names, by pattern.

constexpr std::string_view kAnyIndex = "\\d+";

// Where the shortest useful ending of a pattern starts: at the list that holds its block, as in
// "layers.#.mlp.up_proj", or else at its parent.
size_t shortest_ending(const std::string& pattern) {
  if (pattern.starts_with('#')) return 0;
  const size_t end = std::min(pattern.find(".#"), pattern.rfind('.'));
  const size_t start = end == std::string::npos || end == 0 ? 0 : pattern.rfind('.', end - 1) + 1;
  const std::string_view ending = std::string_view(pattern).substr(start);
  const bool is_prefix = ending.starts_with("model.") || ending.starts_with("language_model.");
  return is_prefix && ending.find('#') == std::string::npos ? end + 1 : start;
}

// The indices with which other lists have a name that ends so, or that is exactly so.
IndexSet rivals_of(const std::string& ending, bool whole, std::span<const Patterns> lists,
                   const Patterns& own) {
  const auto count = std::ranges::count(ending, '#');
  IndexSet rivals;
  for (const Patterns& list : lists) {
    if (&list == &own) continue;
    for (const auto& [pattern, index_set] : list) {
      if (pattern != ending && (whole || !pattern.ends_with("." + ending))) continue;
      for (const Indices& indices : index_set) rivals.emplace(indices.end() - count, indices.end());
    }
  }
  return rivals;
}

bool overlap(const IndexSet& own, const IndexSet& rivals) {
  return std::ranges::any_of(own, [&](const Indices& indices) {
    return rivals.contains(indices) ||
           (!rivals.empty() && std::ranges::count(indices, IndexedName::kAny) > 0);
  });
}

// Expressions for the indices of a name, one for each `#`, that together take `own` and none of
// `rivals`. An index is spelled out only where it has to be.
std::vector<std::vector<std::string>> index_expressions(const IndexSet& own,
                                                        const IndexSet& rivals) {
  const size_t count = own.begin()->size();
  if (rivals.empty()) return {std::vector(count, std::string(kAnyIndex))};
  if (count == 0) return {};
  const auto by_first = [](const IndexSet& set) {
    std::map<int64_t, IndexSet> rest;
    for (const Indices& indices : set) rest[indices[0]].emplace(indices.begin() + 1, indices.end());
    return rest;
  };
  std::map<int64_t, IndexSet> rival_rests = by_first(rivals);
  std::map<std::vector<std::string>, Indices> firsts;  // By the expressions that follow.
  for (const auto& [first, rest] : by_first(own)) {
    if (first == IndexedName::kAny) continue;
    for (const auto& following : index_expressions(rest, rival_rests[first]))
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

// The ending grows by a part of the name at a time, until no other list has one of its names.
void add_selectors(const std::string& pattern, const IndexSet& own, std::span<const Patterns> lists,
                   const Patterns& own_list, std::set<std::string>& selectors) {
  size_t start = shortest_ending(pattern);
  bool whole = false;
  IndexSet rivals = rivals_of(pattern.substr(start), whole, lists, own_list);
  while (!whole && overlap(own, rivals)) {
    whole = start == 0;
    start = start < 2 ? 0 : pattern.rfind('.', start - 2) + 1;
    rivals = rivals_of(pattern.substr(start), whole, lists, own_list);
  }
  for (const std::vector<std::string>& expressions : index_expressions(own, rivals)) {
    // llm-compressor writes a head's name as it is, and other tools look for that.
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
