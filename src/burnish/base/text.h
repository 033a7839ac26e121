#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace burnish {

/// Lower-cases ASCII letters.
std::string lower_case(std::string_view text);

/// Joins the items as "a, b, c". Items beyond `limit` become "and N more".
std::string list_of(const std::vector<std::string>& items, size_t limit = 12);

/// Returns the candidate with the least edit distance to `name`, or "" if there are no candidates.
std::string nearest(std::string_view name, const std::vector<std::string>& candidates);

/// Formats a size in powers of 1000, such as "269.1 MB".
std::string byte_size(int64_t bytes);

/// Parses "8GB", "1.5 GiB" or a bare number, in any letter case. Throws an InputError that names
/// `option`.
int64_t parse_byte_size(std::string_view text, std::string_view option);

/// Returns `text` as one argument for a POSIX shell, quoted if necessary.
std::string shell_word(const std::string& text);

/// Formats a count with its noun, such as "1 sample" or "16,384 tokens".
std::string count_of(int64_t count, std::string_view noun);

}  // namespace burnish
