#include "training/sparsity/selection.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "quant/names/selector.h"

namespace burnish {
namespace {

using sparse::Filter;
using sparse::Parameter;

std::vector<Json> listed(const Json& entry) {
  return entry.is_array() ? entry.items() : std::vector{entry};
}

// A search needs no leading ".*", which would make its time quadratic in a name's length.
std::string_view without_lead_in(std::string_view pattern) {
  const bool plain = pattern.starts_with(".*") && pattern.find_first_of("?+*{", 2) != 2;
  return pattern.substr(plain ? 2 : 0);
}

Filter searching_for(const std::string& pattern, const std::string& location,
                     const MatchBudget& budget) {
  try {
    std::ignore = Selector(
        "re:" +
        pattern);  // Compiled alone first, so that an error's offset refers to the user's pattern.
    Selector selector(fmt::format("re:.*?(?:{})", without_lead_in(pattern)));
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
  // Cerebras' own list, and then what Hugging Face's models call the same things, and routers.
  constexpr std::array kDenseNames = {
      "embedding",    "norm",           "lm_head",        "pe_helper",
      "embed_",       "_embed.",        ".embed.",        ".wte.",
      ".wpe.",        ".shared.weight", ".output_layer.", "attention_bias.",
      "router.",      ".mlp.gate.",     "moe.gate.",      ".feed_forward.gate.",
      "expert_gate.", ".a_log",         "time_mix"};
  return parameter.shape.size() >= 2 &&
         std::none_of(kDenseNames.begin(), kDenseNames.end(),
                      [&](const char* part) { return name.find(part) != std::string::npos; });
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
    for (const Json& pattern : listed(patterns))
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
  std::vector<Filter> filters;
  for (const Json& glob : listed(globs)) {
    filters.emplace_back([pattern = glob.string()](const Parameter& parameter) {
      return ::fnmatch(pattern.c_str(), parameter.name.c_str(), 0) == 0;
    });
  }
  return taken_by(filters, parameters);
}

}  // namespace burnish
