#pragma once

#include "base/json.h"
#include "base/log.h"
#include "burnish/sparse.h"

namespace burnish {

/// Parameters that a config selects together.
struct Selection {
  std::vector<size_t> members;
  std::string pattern;
  Json options = Json::object({});  // What the pattern overrides.
};

/// By `param_name_patterns`: regular expressions that are searched for in each name, or with none
/// the filter, which may be null. Throws InputError.
std::vector<Selection> select_by_patterns(const Json& patterns,
                                          const std::vector<sparse::Parameter>& parameters,
                                          const sparse::Filter& filter, Log& log);

/// By `param_filter`: shell patterns for whole names.
Selection select_by_globs(const Json& globs, const std::vector<sparse::Parameter>& parameters,
                          const sparse::Filter& filter);

}  // namespace burnish
