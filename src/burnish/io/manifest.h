#pragma once

#include <map>
#include <string>

#include "base/file.h"
#include "base/json.h"

namespace burnish {

inline constexpr const char* kManifestFile = "burnish.json";

/// The checksum of each file, by its path relative to a folder. It is empty where it is unknown.
using Checksums = std::map<std::string, std::string>;

/// Reads the whole file.
std::string checksum_of_file(const fs::path& path);
/// For a file with these contents, other than a safetensors file.
std::string checksum_of_text(std::string_view text);
/// For a safetensors file whose 64-bit words have that sum. Its writer knows the sum, so weights
/// are never read again for their checksum.
std::string checksum_of_weights(int64_t bytes, uint64_t word_sum);

/// Lists the files that a job wrote, so that a later job can tell them from the user's.
struct Manifest {
  /// Empty if the folder has none. Throws InputError if it is damaged or of a later version.
  static Manifest read(const fs::path& folder);
  /// Creates the file in that folder.
  void write(const fs::path& folder) const;

  Checksums files;
  Json settings;
};

/// Whether `file` was changed clearly later than `reference`. Without a checksum, that is the only
/// sign of a user's edit.
bool is_newer(const fs::path& file, const fs::path& reference);

/// The relative paths of all files below a folder, sorted. A link counts as a file.
std::vector<std::string> files_below(const fs::path& folder);

}  // namespace burnish
