#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/json.h"

namespace burnish {

inline constexpr const char* kLinearClass = "Linear";
inline constexpr const char* kEmbeddingClass = "Embedding";

/// The steps that some patterns may take together on each name, so that many slow ones cost no more
/// than one. Copies share it. Thread-safe.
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

  /// Throws InputError for a malformed or oversized expression.
  explicit Selector(std::string text);

  [[nodiscard]] const std::string& text() const { return text_; }

  [[nodiscard]] bool is_pattern() const { return pattern_ != nullptr; }

  /// Until then, a pattern has a budget to itself.
  void draw_on(const MatchBudget& budget) { budget_ = budget; }

  /// Throws InputError if the expression needs more work than its budget has left.
  [[nodiscard]] Match match(const std::string& module, std::string_view class_name) const;

  [[nodiscard]] bool matches(const std::string& module, std::string_view class_name) const {
    return match(module, class_name) != Match::kNone;
  }

  /// `name` with the pattern's first match replaced. `${1}` in `replacement` stands for a group.
  [[nodiscard]] std::string substitute(const std::string& name,
                                       const std::string& replacement) const;

  /// A regular expression that matches `name` literally.
  static std::string escape(const std::string& name);

 private:
  struct Pattern;

  [[nodiscard]] int match_on_budget(const std::string& module) const;

  std::string text_;
  std::shared_ptr<const Pattern> pattern_;
  std::optional<MatchBudget> budget_;
};

/// A selector, and the flag or line that gave it.
struct Target {
  Selector selector;
  std::string place;
};

/// From a list of selectors, or a single one. Throws InputError.
std::vector<Target> read_targets(const Json& entry);

}  // namespace burnish
