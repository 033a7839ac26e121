#pragma once

#include "base/json.h"
#include "base/log.h"
#include "burnish/sparse.h"

namespace burnish {

/// Parameters that a config selects together.
struct Selection {
  std::vector<size_t> members;
  std::string pattern;
  Json options = Json::object({});  // The options that the pattern overrides.
};

/// Selects by `param_name_patterns`, regular expressions that are searched for in each name.
/// Without patterns, `filter` selects, or the default filter if it is null. Throws InputError.
std::vector<Selection> select_by_patterns(const Json& patterns,
                                          const std::vector<sparse::Parameter>& parameters,
                                          const sparse::Filter& filter, Log& log);

/// Selects by `param_filter`, shell patterns that must match whole names.
Selection select_by_globs(const Json& globs, const std::vector<sparse::Parameter>& parameters,
                          const sparse::Filter& filter);

}  // namespace burnish
