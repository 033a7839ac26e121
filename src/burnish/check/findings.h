#pragma once

#include <fmt/format.h>

#include <set>

#include "base/error.h"
#include "check/rules.h"
#include "io/unsupported.h"

namespace burnish {

struct Flaw;
struct Limit;

/// What has been found so far. Like things are one entry, which keeps the first one's message.
class Findings {
 public:
  struct Entry {
    Rule rule;  // Without its topic.
    std::string topic;
    std::string message;
    std::vector<std::string> subjects;
  };

  template <typename... Args>
  void add(const Rule& rule, const std::string& subject, fmt::format_string<Args...> format,
           Args&&... args) {
    record(rule, subject, fmt::format(format, std::forward<Args>(args)...));
  }
  void add(const Flaw& flaw);
  /// `required` says that the user has asked about vLLM.
  void add(const Limit& limit, bool required);

  /// Adds the InputError that `step` may throw, as `unsupported` if it is UnsupportedFormat.
  /// Returns whether there was none.
  template <typename Step>
  bool attempt(const Rule& rule, const std::string& subject, Step step) {
    try {
      step();
      return true;
    } catch (const UnsupportedFormat& error) {
      record(rules::kUnsupported, subject, error.what());
      return false;
    } catch (const InputError& error) {
      record(rule, subject, error.what());
      return false;
    }
  }

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] bool has(const Rule& rule) const;
  /// The first that is ruinous, or null.
  [[nodiscard]] const Entry* ruin() const;
  /// All that are to get that repair.
  [[nodiscard]] std::set<std::string> subjects_of(Repair repair) const;
  [[nodiscard]] bool calls_for(Repair repair) const { return !subjects_of(repair).empty(); }

  /// The gravest first. `costs` replaces what is known of a repair's cost before it is made.
  [[nodiscard]] std::vector<Finding> list(const std::map<Repair, std::string>& costs = {}) const;

 private:
  void record(Rule rule, const std::string& subject, std::string message);

  std::vector<Entry> entries_;
  std::set<std::pair<size_t, std::string>> seen_;  // By entry and subject.
};

}  // namespace burnish
