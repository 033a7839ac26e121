#pragma once

#include <string_view>

#include "base/file.h"

namespace burnish::fuzz {

/// Puts any bytes through one of our readers, and then uses the result as a job would. It returns
/// if they were accepted and throws Error if not. Whatever else happens is a bug.
struct Reader {
  std::string_view name;
  /// `folder` is its own, and keeps its files from one call to the next.
  void (*read)(const std::string& input, const fs::path& folder);
};

/// Throws InputError, with the names that there are.
const Reader& find_reader(std::string_view name);

}  // namespace burnish::fuzz
