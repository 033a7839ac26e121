#pragma once

// A job's identity is a JSON object with everything that decides its result. Saved work is resumed
// only by a job with the same identity. The keys are stored, and appear in messages.

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/text.h"

namespace burnish {

/// Returns the keys of `identity` that `saved` lacks or has another value for.
inline std::vector<std::string> changed_keys(const Json& identity, const Json& saved) {
  std::vector<std::string> keys;
  for (const auto& [key, value] : identity.members()) {
    if (!saved[key].equals(value)) keys.push_back(key);
  }
  return keys;
}

/// Notes that the work in `folder` will be replaced, or throws InputError without `overwrites`.
inline void replace_other_work(const std::string& folder, const std::vector<std::string>& changes,
                               bool overwrites, Log& log) {
  if (overwrites)
    return log.note("Starting again: the work in {} differs in {}.", folder, list_of(changes));
  throw InputError(
      "{} holds the work of another job, which differs in {}. Repeat that job's command to resume "
      "it, or pass --overwrite to start again.",
      folder, list_of(changes));
}

}  // namespace burnish
