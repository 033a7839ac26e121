#pragma once

#include <memory>
#include <string>

#include "base/json.h"

namespace burnish {

inline constexpr const char* kLinearClass = "Linear";
inline constexpr const char* kEmbeddingClass = "Embedding";

/// One entry of a `targets` or `ignore` list, as compressed-tensors reads it: a module's full
/// name, its class name, or "re:" and a regular expression that is anchored at the start only.
class Selector {
 public:
  /// Among entries that match a module, compressed-tensors prefers them in this order.
  enum class Match { kName, kPattern, kClass, kNone };

  /// Throws InputError for a malformed expression.
  explicit Selector(std::string text);

  [[nodiscard]] const std::string& text() const { return text_; }

  [[nodiscard]] bool is_pattern() const { return pattern_ != nullptr; }

  /// Throws InputError if the expression needs an unreasonable amount of work.
  [[nodiscard]] Match match(const std::string& module, std::string_view class_name) const;

  [[nodiscard]] bool matches(const std::string& module, std::string_view class_name) const {
    return match(module, class_name) != Match::kNone;
  }

  /// A regular expression that matches `name` literally.
  static std::string escape(const std::string& name);

 private:
  struct Pattern;

  std::string text_;
  std::shared_ptr<const Pattern> pattern_;
};

/// A selector, and the flag or line that gave it.
struct Target {
  Selector selector;
  std::string place;
};

/// From a list of selectors, or a single one. Throws InputError.
std::vector<Target> read_targets(const Json& entry);

}  // namespace burnish
