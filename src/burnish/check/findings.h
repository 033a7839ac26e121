#pragma once

#include <fmt/format.h>

#include <set>

#include "base/error.h"
#include "check/rules.h"
#include "io/unsupported.h"

namespace burnish {

struct Flaw;
struct Limit;
class InferenceRuntime;

/// The findings so far. Findings with the same rule and topic share one entry, which keeps the
/// first message.
class Findings {
 public:
  struct Entry {
    Rule rule;  // The rule's `topic` is cleared, and kept below.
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
  /// `required` is true if the user asked about the runtime, which may make a refusal a fault.
  void add(const InferenceRuntime& runtime, const Limit& limit, bool required);

  /// Runs `step` and records any InputError that it throws, under the code `unsupported` if the
  /// error is an UnsupportedFormat. Returns whether `step` succeeded.
  template <typename Step>
  bool attempt(const Rule& rule, const std::string& subject, Step step) {
    try {
      step();
      return true;
    } catch (const UnsupportedFormat& error) {
      record(rules::kUnsupported, subject, error.what());
    } catch (const InputError& error) {
      record(rule, subject, error.what());
    }
    return false;
  }

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] bool has(const Rule& rule) const;
  /// Returns the first entry whose rule is ruinous, or null.
  [[nodiscard]] const Entry* ruin() const;
  /// Returns the subjects of all the entries that call for `repair`.
  [[nodiscard]] std::set<std::string> subjects_of(Repair repair) const;
  [[nodiscard]] bool calls_for(Repair repair) const { return !subjects_of(repair).empty(); }

  /// Returns the findings, the most severe first. `costs` holds the measured costs of repairs,
  /// which replace the general descriptions.
  [[nodiscard]] std::vector<Finding> list(const std::map<Repair, std::string>& costs = {}) const;

 private:
  void record(Rule rule, const std::string& subject, std::string message);

  std::vector<Entry> entries_;
  std::set<std::pair<size_t, std::string>> seen_;  // Pairs of an entry's index and a subject.
};

}  // namespace burnish
