#pragma once

#include <climits>
#include <string_view>

namespace burnish {

/// Whether an untrusted name is a single path component, and so cannot escape its folder. A NUL
/// byte is rejected because the operating system would truncate the name there.
inline bool is_file_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && name.size() <= NAME_MAX &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

}  // namespace burnish
