#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

/// Lower-cases ASCII letters.
std::string lower_case(std::string_view text);

/// "a, b, c". Past `limit` items, the rest are counted instead.
std::string list_of(const std::vector<std::string>& items, size_t limit = 12);

/// The candidate with the least edit distance to `name`; empty if there are none.
std::string nearest(std::string_view name, const std::vector<std::string>& candidates);

/// "269.1 MB", in powers of 1000.
std::string byte_size(int64_t bytes);

/// From "8GB", "1.5 GiB" or a bare number, in any letter case. Throws InputError naming `option`.
int64_t parse_byte_size(std::string_view text, std::string_view option);

/// One word for a POSIX shell, in quotes if it needs them.
std::string shell_word(const std::string& text);

/// "1 row", "16,384 tokens".
std::string count_of(int64_t count, std::string_view noun);

}  // namespace burnish
