#pragma once

// Every input is text, so that a person can write a seed and read a finding. These make binary
// files of it, and fill in the lengths and sums that a mutation would almost never get right.

#include <string>

#include "base/file.h"

namespace burnish::fuzz {

/// Creates or replaces a file, and returns its path.
fs::path put_file(const fs::path& path, std::string_view contents);

/// A safetensors file whose header is the first line of `input`, and whose data is the rest. Unless
/// it starts with a brace, `input` is the whole file.
std::string framed(const std::string& input);

/// A sound safetensors file, from a header in which each tensor has `values`, which are repeated to
/// fill it, in place of its offsets. Metadata that is not a string is stored as its JSON. Throws
/// InputError for a sketch that is malformed, or of more than a megabyte.
std::string sketched(const std::string& input);

/// The same file, with its first tensor changed so that all its words sum to zero.
std::string balanced(std::string file);

}  // namespace burnish::fuzz
