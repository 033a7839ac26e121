#pragma once

#include <set>

#include "checkpoint/manifest.h"

namespace burnish {

/// Tells the files that an earlier job wrote into an output folder from those that the user has
/// added or changed, and decides what a new job may do with each.
///
/// A file of the user's is never replaced or removed. It stays beside the new model, unless it
/// would make that model wrong: then the job is refused.
class UserFiles {
 public:
  /// With `tokenizer_is_callers`, tokenizer files in a folder without an earlier output were saved
  /// for the new model, as a script does before it calls `save_pretrained`.
  UserFiles(fs::path folder, bool tokenizer_is_callers)
      : folder_(std::move(folder)), tokenizer_is_callers_(tokenizer_is_callers) {}

  struct Sorting {
    std::vector<std::string> ours;  // Unchanged files of the earlier job, which may be removed.
    std::set<std::string> skipped;  // New files whose places the user's files have taken.
    std::vector<std::string> kept;  // Those of the skipped ones whose contents differ.
  };
  /// `incoming` lists what the new job writes. Throws InputError if the user's files are in its
  /// way. A file is read for its checksum only once, unless it changes between calls.
  Sorting sort(const Checksums& incoming);

 private:
  bool is_unchanged(const std::string& name, const Manifest& earlier, const Checksums& incoming);
  const std::string& checksum(const std::string& name);
  [[nodiscard]] std::string blocking_parent(const std::string& name) const;

  fs::path folder_;
  bool tokenizer_is_callers_;
  std::map<std::string, std::string> checksums_;  // By the name and stamp of each file.
};

}  // namespace burnish
