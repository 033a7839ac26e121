#pragma once

#include <climits>
#include <string_view>

namespace burnish {

/// Whether a name that was read from a file can only stand for something in a given folder. The
/// system would take one only as far as a zero byte.
inline bool is_file_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." && name.size() <= NAME_MAX &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

}  // namespace burnish
