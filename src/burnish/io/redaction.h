#pragma once

// People upload an output folder as it is, so its files must contain no local path or credential.

#include <map>
#include <string>

#include "base/json.h"

namespace burnish {

/// Removes local paths and credentials from text.
class Redactor {
 public:
  /// Registers `given` to be replaced by `shown` wherever it occurs.
  void hide(const std::string& given, const std::string& shown);
  /// If `given` is the path of an existing file or folder, hides it and returns its replacement:
  /// its last component, or its hub id if it is in the hub's cache. Any other value, such as a hub
  /// id or a recipe's text, is returned redacted.
  std::string hide_path(const std::string& given);

  /// Replaces only the strings that were registered with `hide` or `hide_path`.
  [[nodiscard]] std::string replace_hidden(std::string text) const;
  /// Replaces the hidden strings, shortens every other path that starts with "/", "~/" or "../",
  /// removes hub access tokens, and strips the user, password and query from URLs.
  [[nodiscard]] std::string redact(const std::string& given) const;
  /// Redacts each string in a JSON value.
  [[nodiscard]] Json redact_strings(const Json& value) const;

 private:
  /// The descending order ensures that a path is replaced before its prefixes.
  std::map<std::string, std::string, std::greater<>> shown_;
};

/// Returns a config without the access tokens and local paths that transformers and trainers save
/// in it. The path of an existing tower, encoder or tokenizer stays, since the model may load it.
Json redact_config(const Json& config);

/// Returns a model card without the local paths that trainers put into its metadata.
std::string redact_card(const std::string& card);

/// Returns the note that tells the user that a file was redacted.
inline std::string redaction_note(const std::string& file) {
  return "The output's " + file + " leaves out the source's local paths and access tokens.";
}

}  // namespace burnish
