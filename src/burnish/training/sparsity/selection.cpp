#include "training/sparsity/selection.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "io/model_files.h"
#include "quant/names/selector.h"

namespace burnish {
namespace {

using sparse::Filter;
using sparse::Parameter;

// A search needs no leading ".*", which would make its time quadratic in a name's length.
std::string_view without_leading_wildcard(std::string_view pattern) {
  const bool plain = pattern.starts_with(".*") && pattern.find_first_of("?+*{", 2) != 2;
  return pattern.substr(plain ? 2 : 0);
}

Filter searching_for(const std::string& pattern, const std::string& location,
                     const MatchBudget& budget) {
  try {
    // The pattern is compiled alone first, so that an error's offset refers to the user's text.
    std::ignore = Selector("re:" + pattern);
    Selector selector(fmt::format("re:.*?(?:{})", without_leading_wildcard(pattern)));
    selector.set_budget(budget);
    return [selector](const Parameter& parameter) { return selector.matches(parameter.name, ""); };
  } catch (const InputError& error) {
    throw InputError("{}: {}", location, error.what());
  }
}

Selection taken_by(const std::vector<Filter>& filters, const std::vector<Parameter>& parameters) {
  Selection selection;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto takes = [&](const Filter& filter) { return filter(parameters[i]); };
    if (!parameters[i].requires_dense && std::any_of(filters.begin(), filters.end(), takes))
      selection.members.push_back(i);
  }
  return selection;
}

std::vector<Selection> select_by_mapping(const Json& patterns, std::vector<Parameter> left) {
  const MatchBudget budget;
  std::vector<Selection> selections;
  for (const auto& [pattern, options] : patterns.members()) {
    if (!options.is_null() && !options.is_object()) {
      throw InputError(
          "{}: the pattern \"{}\" has {}, where its options or null belong. For patterns with no "
          "options, write a list.",
          options.location(), pattern, options.dump());
    }
    const Filter filter = searching_for(pattern, options.location(), budget);
    Selection selection = taken_by({filter}, left);
    if (selection.members.empty()) {
      const bool matches = std::any_of(left.begin(), left.end(), filter);
      throw InputError("{}: the pattern \"{}\" is left with no parameter{}.", options.location(),
                       pattern,
                       matches || left.empty()
                           ? ", since each goes to the first pattern that matches it"
                           : ". It is searched for in names such as " + left[left.size() / 2].name);
    }
    for (const size_t member : selection.members) left[member].requires_dense = true;
    selections.push_back({selection.members, pattern, options.or_else(Json::object({}))});
  }
  return selections;
}

}  // namespace

bool sparse::default_filter(const Parameter& parameter) {
  const std::string name = "." + lower_case(parameter.name);
  // The first four are Cerebras' own. The others are Hugging Face's names for such layers, and
  // for routers.
  constexpr std::array kDenseNames = {
      "embedding",    "norm",           "lm_head",        "pe_helper",
      "embed_",       "_embed.",        ".embed.",        ".wte.",
      ".wpe.",        ".shared.weight", ".output_layer.", "attention_bias.",
      "router.",      ".mlp.gate.",     "moe.gate.",      ".feed_forward.gate.",
      "expert_gate.", ".a_log",         "time_mix"};
  const auto is_in_name = [&](const char* part) { return name.find(part) != std::string::npos; };
  return parameter.shape.size() >= 2 && std::ranges::none_of(kDenseNames, is_in_name);
}

std::vector<Selection> select_by_patterns(const Json& patterns,
                                          const std::vector<Parameter>& parameters,
                                          const Filter& filter, Log& log) {
  std::vector<Selection> selections;
  if (patterns.is_object()) {
    selections = select_by_mapping(patterns, parameters);
  } else if (patterns.is_string() || patterns.is_array()) {
    const MatchBudget budget;
    std::vector<Filter> filters;
    for (const Json& pattern : patterns.is_array() ? patterns.items() : std::vector{patterns})
      filters.push_back(searching_for(pattern.string(), pattern.location(), budget));
    selections = {taken_by(filters, parameters)};
  } else {
    if (!patterns.is_null())
      log.warn("{} is not a string, a list or a mapping, so the filter selects.", patterns.place());
    selections = {select_by_globs({}, parameters, filter)};
  }
  if (!selections.empty() && !selections[0].members.empty()) return selections;
  log.warn("{}: no parameter is selected for sparsity.", patterns.location());
  return {};
}

Selection select_by_globs(const Json& globs, const std::vector<Parameter>& parameters,
                          const Filter& filter) {
  if (globs.is_null()) return taken_by({filter ? filter : sparse::default_filter}, parameters);
  const std::vector<std::string> all =
      globs.is_array() ? globs.strings() : std::vector{globs.string()};
  const auto matches = [&](const Parameter& parameter) { return matches_any(all, parameter.name); };
  return taken_by({matches}, parameters);
}

}  // namespace burnish
