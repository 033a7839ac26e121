#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "io/manifest.h"
#include "io/model_files.h"

namespace burnish {

/// The files that go into an output besides its weights and config: the tokenizer, the licence and
/// everything else that ModelFiles finds.
class SideFiles {
 public:
  /// Collects the side files of a model's folder, except the `rewritten` ones, which the job writes
  /// itself. Throws InputError if a file that the model needs is missing or cannot be copied.
  explicit SideFiles(const fs::path& folder, const std::vector<std::string>& rewritten = {});

  /// Adds the side files of an adapter or a saved processor, replacing the model's files of the
  /// same names. The model's card and licence stay. Returns whether `folder` has any side files
  /// other than documents.
  bool overlay(const fs::path& folder);
  /// Leaves out the tokenizer and the chat templates.
  void drop_tokenizer();
  /// Adds a file with this text, replacing any file of the same name.
  void add(const std::string& name, std::string text);

  /// Copies the files, skipping any that `destination` already has. A symlink is copied as the file
  /// that it points to. Configs, the recipe and the model card are redacted, and everything else is
  /// copied byte for byte.
  void copy_to(const fs::path& destination) const;

  [[nodiscard]] Checksums checksums() const;
  [[nodiscard]] std::vector<std::string> names() const;
  /// Returns the path that a file is copied from, or an empty path if there is no such file or it
  /// was added as text.
  [[nodiscard]] fs::path source_of(const std::string& name) const {
    return files_.contains(name) ? files_.at(name).source : fs::path();
  }
  [[nodiscard]] int64_t bytes() const;
  /// The other files in the model's folder, which are not copied, sorted.
  [[nodiscard]] const std::vector<std::string>& left_out() const { return left_out_; }
  /// Logs which files are left out and which are redacted.
  void report(Log& log) const;

 private:
  struct Entry {
    fs::path source;                  // This is empty for a file that was added as text.
    std::optional<std::string> text;  // This is unset if the source is copied unchanged.
  };

  void add_copy(const fs::path& folder, const std::string& name);

  std::map<std::string, Entry> files_;
  std::vector<std::string> left_out_;
};

}  // namespace burnish
