#pragma once

// People upload an output as it is, so no local path or credential may go into its files.

#include <map>
#include <string>

#include "base/json.h"

namespace burnish {

/// Takes local paths and credentials out of text.
class Redactor {
 public:
  /// From now on, `given` is replaced by `shown` wherever it stands.
  void hide(const std::string& given, const std::string& shown);
  /// Hides a value that may be the path of a file or folder, and returns what is shown in
  /// its place: its last part, or its hub id if it lies in the hub's cache. Any other value, such
  /// as a hub id or a recipe's text, is only redacted.
  std::string hide_path(const std::string& given);

  /// Replaces only what has been hidden.
  [[nodiscard]] std::string replace_hidden(std::string text) const;
  /// Also shortens every other path that starts at the root, the home folder or a parent folder,
  /// removes the hub's access tokens, and takes the user, password and query out of URLs.
  [[nodiscard]] std::string redact(const std::string& given) const;
  /// Redacts each string in a JSON value.
  [[nodiscard]] Json redact_strings(const Json& value) const;

 private:
  std::map<std::string, std::string, std::greater<>> shown_;  // A path comes before its prefixes.
};

/// A config without the access tokens and local paths that transformers and trainers save in it.
/// The path of an existing tower, encoder or tokenizer stays, since the model may load it.
Json redact_config(const Json& config);

/// A model card without the local paths that trainers put into its metadata.
std::string redact_card(const std::string& card);

/// What the user is told about a file that was redacted.
inline std::string redaction_note(const std::string& file) {
  return "The output's " + file + " leaves out the source's local paths and access tokens.";
}

}  // namespace burnish
