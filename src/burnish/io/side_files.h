#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "io/manifest.h"
#include "io/model_files.h"

namespace burnish {

/// The files that go into an output beside its weights and config: the tokenizer, the licence and
/// all else that ModelFiles finds.
class SideFiles {
 public:
  /// Takes the side files of a model's folder, except the ones that the job writes anew. Throws
  /// InputError if one that the model needs is missing or cannot be copied.
  explicit SideFiles(const fs::path& folder, const std::vector<std::string>& rewritten = {});

  /// Takes the side files of an adapter or a saved processor, in place of the model's own of those
  /// names. The model's card and licence stay. Returns whether the folder has any.
  bool overlay(const fs::path& folder);
  /// Leaves out the tokenizer and the chat templates.
  void drop_tokenizer();
  /// Adds a file with this text, in place of any of that name.
  void add(const std::string& name, std::string text);

  /// Copies them, and leaves alone any that `destination` has already. A link becomes the file
  /// that it points to. Configs and the card are redacted, and all else is copied byte for byte.
  void copy_to(const fs::path& destination) const;

  [[nodiscard]] Checksums checksums() const;
  [[nodiscard]] std::vector<std::string> names() const;
  /// Empty if there is no such file, or if it was added as text.
  [[nodiscard]] fs::path source_of(const std::string& name) const {
    return files_.contains(name) ? files_.at(name).source : fs::path();
  }
  [[nodiscard]] int64_t bytes() const;
  /// What else the model's folder holds, sorted.
  [[nodiscard]] const std::vector<std::string>& left_out() const { return left_out_; }
  /// Says which files are left out, and which copies lack a local path or an access token.
  void report(Log& log) const;

 private:
  struct Entry {
    fs::path source;                  // Empty for a file that was added.
    std::optional<std::string> text;  // Unless the source is copied as it is.
  };

  static void require_complete(const ModelFiles& files, const fs::path& folder);
  void add_copy(const fs::path& folder, const std::string& name);

  std::map<std::string, Entry> files_;
  std::vector<std::string> left_out_;
};

}  // namespace burnish
