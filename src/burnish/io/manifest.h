#pragma once

#include <map>
#include <string>

#include "base/file.h"
#include "base/json.h"

namespace burnish {

inline constexpr const char* kManifestFile = "burnish.json";

/// The checksum of each file, by its path relative to a folder. An unknown checksum is empty.
using Checksums = std::map<std::string, std::string>;

/// Reads the whole file and returns its checksum.
std::string checksum_of_file(const fs::path& path);
/// Returns the checksum of a file with these contents. It does not apply to safetensors files.
std::string checksum_of_text(std::string_view text);
/// Returns the checksum of a safetensors file from its size and the sum of its 64-bit words. The
/// writer already knows the sum, so new weights are never reread for their checksum.
std::string checksum_of_weights(int64_t bytes, uint64_t word_sum);

/// Lists the files that a job wrote, so that a later job can tell them from the user's.
struct Manifest {
  /// Returns an empty manifest if the folder has none. Throws InputError if the manifest is damaged
  /// or has a newer format version.
  static Manifest read(const fs::path& folder);
  /// Creates the manifest file in `folder`.
  void write(const fs::path& folder) const;

  Checksums files;
  Json settings;
};

/// Whether `file` was modified more than two seconds after `reference`. Without a checksum, this is
/// the only sign that the user has edited it.
bool is_newer(const fs::path& file, const fs::path& reference);

/// Returns the sorted relative paths of all files under a folder. A symlink counts as a file.
std::vector<std::string> files_below(const fs::path& folder);

}  // namespace burnish
