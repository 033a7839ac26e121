#pragma once

#include <optional>
#include <set>

#include "io/manifest.h"

namespace burnish {

/// Tells the files that an earlier job wrote into an output folder from those that the user has
/// added or changed, and decides what a new job may do with each.
///
/// A file of the user's is never replaced or removed. It stays beside the new model, unless it
/// would make that model wrong: then the job is refused.
class UserFiles {
 public:
  /// A Python script often saves its tokenizer into the output. For such a job, `script_tokenizer`
  /// is the new model's `tokenizer.json`, or is empty if it has none. Where no checksums tell more,
  /// tokenizer files with that vocabulary are then taken to be the script's.
  UserFiles(fs::path folder, std::optional<fs::path> script_tokenizer)
      : folder_(std::move(folder)), script_tokenizer_(std::move(script_tokenizer)) {}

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
  [[nodiscard]] bool suits_new_model(const std::string& name, const Manifest& earlier,
                                     const Checksums& incoming);
  const std::string& checksum(const std::string& name);
  [[nodiscard]] std::string blocking_parent(const std::string& name) const;

  fs::path folder_;
  std::optional<fs::path> script_tokenizer_;
  std::map<std::string, std::string> checksums_;  // By the name and stamp of each file.
  std::optional<bool> has_same_vocabulary_;
};

}  // namespace burnish
