#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "checkpoint/manifest.h"

namespace burnish {

/// The files that go into an output beside its weights and config: the tokenizer, the licence and
/// all else that ModelFiles finds.
class SideFiles {
 public:
  /// Takes those of a model's folder, but for the ones that the job writes anew. Throws InputError
  /// if one that the model needs is missing or cannot be copied.
  explicit SideFiles(const fs::path& folder, const std::vector<std::string>& rewritten = {});

  /// Takes the tokenizer, chat template and processor of another folder where it has them, in
  /// place of the model's. Returns whether it has any.
  bool take_processor_from(const fs::path& folder);
  /// Adds a file with this text, in place of any of that name.
  void add(const std::string& name, std::string text);

  /// Copies them, and leaves alone any that `destination` has already. A link becomes the file
  /// that it points to. Configs and the card are redacted, and all else is copied byte for byte.
  void copy_to(const fs::path& destination) const;

  [[nodiscard]] Checksums checksums() const;
  [[nodiscard]] std::vector<std::string> names() const;
  [[nodiscard]] int64_t bytes() const;
  /// What else the model's folder holds, sorted.
  [[nodiscard]] const std::vector<std::string>& left_out() const { return left_out_; }
  /// Says which those are, and which copies lack a local path or an access token.
  void report(Log& log) const;

 private:
  struct Entry {
    fs::path source;                  // Empty for a file that was added.
    std::optional<std::string> text;  // Unless the source is copied as it is.
  };

  void add_copy(const fs::path& folder, const std::string& name);

  std::map<std::string, Entry> files_;
  std::vector<std::string> left_out_;
};

}  // namespace burnish
