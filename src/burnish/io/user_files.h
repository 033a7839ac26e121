#pragma once

#include <optional>
#include <set>

#include "io/manifest.h"

namespace burnish {

/// Distinguishes the files that an earlier job wrote into an output folder from the files that the
/// user has added or changed, and decides what a new job may do with each.
///
/// A user's file is never replaced or removed. It stays beside the new model, unless it would make
/// the model wrong, in which case the job is refused.
class UserFiles {
 public:
  /// A Python script often saves its tokenizer into the output folder. For such a job,
  /// `script_tokenizer` is the path of the new model's `tokenizer.json`, or an empty path if it has
  /// none. If no earlier checksums decide, tokenizer files with the same vocabulary are then
  /// assumed to come from the script.
  UserFiles(fs::path folder, std::optional<fs::path> script_tokenizer)
      : folder_(std::move(folder)), script_tokenizer_(std::move(script_tokenizer)) {}

  struct Sorting {
    std::vector<std::string> ours;  // Unchanged files of the earlier job, which may be removed.
    /// New files that are not written, because the user has a file of the same name.
    std::set<std::string> skipped;
    std::vector<std::string> kept;  // The skipped files whose contents differ from the user's.
  };
  /// Classifies the folder's files. `incoming` lists what the new job writes. Throws InputError if
  /// the user's files are in the way. Each file's checksum is computed only once, unless the file
  /// changes between calls.
  Sorting sort(const Checksums& incoming);

 private:
  bool is_unchanged(const std::string& name, const Manifest& earlier, const Checksums& incoming);
  [[nodiscard]] bool suits_new_model(const std::string& name, const Manifest& earlier,
                                     const Checksums& incoming);
  const std::string& checksum(const std::string& name);
  [[nodiscard]] std::string blocking_parent(const std::string& name) const;

  fs::path folder_;
  std::optional<fs::path> script_tokenizer_;
  std::map<std::string, std::string> checksums_;  // A cache, keyed by each file's name and stamp.
  std::optional<bool> has_same_vocabulary_;
};

}  // namespace burnish
