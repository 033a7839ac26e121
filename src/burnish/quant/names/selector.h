#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/json.h"

namespace burnish {

inline constexpr const char* kLinearClass = "Linear";
inline constexpr const char* kEmbeddingClass = "Embedding";

/// Limits the regex steps that a set of selectors may spend together on each module name, so that
/// many slow regexes cost no more than one. Copies share the budget. Thread-safe.
class MatchBudget {
 public:
  MatchBudget();

 private:
  friend class Selector;
  struct Ledger;

  std::shared_ptr<Ledger> ledger_;
};

/// One entry of a `targets` or `ignore` list, as compressed-tensors reads it: a module's full
/// name, its class name, or "re:" and a regular expression that is anchored at the start only.
class Selector {
 public:
  /// Among entries that match a module, compressed-tensors prefers them in this order.
  enum class Match { kName, kPattern, kClass, kNone };

  /// Throws InputError for a malformed or oversized regex.
  explicit Selector(std::string text);

  [[nodiscard]] const std::string& text() const { return text_; }

  [[nodiscard]] bool is_pattern() const { return pattern_ != nullptr; }

  /// Makes this selector use a shared budget. By default, each regex has a budget of its own.
  void set_budget(const MatchBudget& budget) { budget_ = budget; }

  /// Throws InputError if the regex needs more steps than its budget has left.
  [[nodiscard]] Match match(const std::string& module, std::string_view class_name) const;

  [[nodiscard]] bool matches(const std::string& module, std::string_view class_name) const {
    return match(module, class_name) != Match::kNone;
  }

  /// Returns `name` with the regex's first match replaced. `${1}` in `replacement` stands for the
  /// first capture group.
  [[nodiscard]] std::string substitute(const std::string& name,
                                       const std::string& replacement) const;

  /// Returns a regex that matches `name` literally.
  static std::string escape(const std::string& name);

 private:
  struct Pattern;

  [[nodiscard]] int match_on_budget(const std::string& module) const;

  std::string text_;
  std::shared_ptr<const Pattern> pattern_;
  std::optional<MatchBudget> budget_;
};

/// A selector, with the flag or the line that it came from, for error messages.
struct Target {
  Selector selector;
  std::string place;
};

/// Reads a list of selectors, or a single selector. Null gives none. Throws InputError.
std::vector<Target> read_targets(const Json& entry);
/// Like `read_targets`, but rejects null and an empty list with a message that says what is
/// `expected`.
std::vector<Target> require_targets(const Json& entry, std::string_view expected);
/// Makes targets of the values of a flag. Throws InputError.
std::vector<Target> targets_from(const std::vector<std::string>& texts, const char* flag);

}  // namespace burnish
