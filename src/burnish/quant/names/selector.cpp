#include "quant/names/selector.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/ranges.h"
#include "base/text.h"

namespace burnish {
namespace {

constexpr std::string_view kPatternPrefix = "re:";
// Realistic regexes take a few hundred steps on a module name. Only a match that needs more than
// kFreeSteps is charged to a budget.
constexpr uint32_t kFreeSteps = 4'000;
constexpr uint32_t kStepsForAName = 100'000;
constexpr uint32_t kMaxBacktrackingKiB = 16 << 10;

// PCRE2 compiles counted repeats by copying, so "(?:(?:a){90}){90}" takes 64 kB.
size_t max_compiled_bytes(std::string_view expression) { return 2048 + 32 * expression.size(); }

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> buffer{};
  pcre2_get_error_message(error, buffer.data(), buffer.size());
  return reinterpret_cast<const char*>(buffer.data());
}

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

}  // namespace

struct Selector::Pattern {
  // Returns the result code of pcre2_match, with a limit of `steps` steps.
  [[nodiscard]] int match(const std::string& name, uint32_t steps) const {
    const Owned<pcre2_match_context> limits(pcre2_match_context_create(nullptr),
                                            pcre2_match_context_free);
    const Owned<pcre2_match_data> data(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
    if (!limits || !data) throw std::bad_alloc();
    pcre2_set_match_limit(limits.get(), steps);
    pcre2_set_heap_limit(limits.get(), kMaxBacktrackingKiB);
    return pcre2_match(code.get(), units(name), name.size(), 0, 0, data.get(), limits.get());
  }

  Owned<pcre2_code> code;
};

struct MatchBudget::Ledger {
  struct Account {
    uint32_t steps_left = kStepsForAName;
    // The results are cached by regex, so that a repeated match is charged only once.
    std::map<std::shared_ptr<const void>, int> results;
  };

  std::mutex mutex;
  std::map<std::string, Account> by_name;
};

MatchBudget::MatchBudget() : ledger_(std::make_shared<Ledger>()) {}

Selector::Selector(std::string text) : text_(std::move(text)) {
  if (!text_.starts_with(kPatternPrefix)) return;
  const std::string_view expression = std::string_view(text_).substr(kPatternPrefix.size());
  int error = 0;
  PCRE2_SIZE offset = 0;
  Pattern pattern{{pcre2_compile(units(expression), expression.size(), PCRE2_ANCHORED, &error,
                                 &offset, nullptr),
                   pcre2_code_free}};
  if (!pattern.code) {
    throw InputError("\"{}\" is not a regular expression: {}, at offset {}.", text_,
                     describe(error), offset);
  }
  size_t bytes = 0;
  pcre2_pattern_info(pattern.code.get(), PCRE2_INFO_SIZE, &bytes);
  if (bytes > max_compiled_bytes(expression)) {
    throw InputError(
        "\"{}\" compiles to {}; the limit for its length is {}. Repeat a group with + or *, and "
        "not by a count.",
        text_, count_of(static_cast<int64_t>(bytes), "byte"),
        count_of(static_cast<int64_t>(max_compiled_bytes(expression)), "byte"));
  }
  budget_.emplace();
  pattern_ = std::make_shared<const Pattern>(std::move(pattern));
}

std::string Selector::escape(const std::string& name) {
  std::string result;
  for (const char letter : name) {
    if (letter != '_' && std::ispunct(static_cast<unsigned char>(letter)) != 0) result += '\\';
    result += letter;
  }
  return result;
}

std::string Selector::substitute(const std::string& name, const std::string& replacement) const {
  std::string result(2 * (name.size() + replacement.size()) + 1, '\0');
  PCRE2_SIZE size = result.size();
  const int count =
      pcre2_substitute(pattern_->code.get(), units(name), name.size(), 0,
                       PCRE2_SUBSTITUTE_UNSET_EMPTY, nullptr, nullptr, units(replacement),
                       replacement.size(), reinterpret_cast<PCRE2_UCHAR*>(result.data()), &size);
  return count > 0 ? result.substr(0, size) : name;
}

Selector::Match Selector::match(const std::string& module, std::string_view class_name) const {
  if (!pattern_) {
    if (text_ == module) return Match::kName;
    return text_ == class_name ? Match::kClass : Match::kNone;
  }
  int result = pattern_->match(module, kFreeSteps);
  if (result == PCRE2_ERROR_MATCHLIMIT) result = match_on_budget(module);
  if (result == PCRE2_ERROR_NOMATCH) return Match::kNone;
  if (result == PCRE2_ERROR_MATCHLIMIT) {
    throw InputError(
        "\"{}\" exceeds the limit of {} that all the patterns together may take to match {}. "
        "Simplify the expression.",
        text_, count_of(kStepsForAName, "step"), module);
  }
  if (result < 0) {
    throw InputError("\"{}\" could not be matched against {}: {}. Simplify the expression.", text_,
                     module, describe(result));
  }
  return Match::kPattern;
}

// PCRE2 does not report how many steps it took. Each attempt therefore doubles the limit, and the
// budget is charged the limit of the last attempt.
int Selector::match_on_budget(const std::string& module) const {
  MatchBudget::Ledger& ledger = *budget_->ledger_;
  const std::lock_guard lock(ledger.mutex);
  auto& [steps_left, results] = ledger.by_name[module];
  int& result = results.emplace(pattern_, PCRE2_ERROR_MATCHLIMIT).first->second;
  uint32_t steps = 0;
  while (result == PCRE2_ERROR_MATCHLIMIT && steps < steps_left) {
    steps = std::min(2 * std::max(steps, kFreeSteps), steps_left);
    result = pattern_->match(module, steps);
  }
  steps_left -= steps;
  return result;
}

std::vector<Target> read_targets(const Json& entry) {
  if (entry.is_null()) return {};
  std::vector<Target> targets;
  for (const Json& item : entry.is_string() ? std::vector{entry} : entry.items()) {
    const std::string text = item.string();
    try {
      // Old recipes have __ALL__, __ALL_PRUNABLE__ and __ALL_QUANTIZABLE__.
      targets.push_back(
          {Selector(text.starts_with("__ALL_") ? kLinearClass : text), item.location()});
    } catch (const InputError& error) {
      throw InputError("{}: {}", item.location(), error.what());
    }
  }
  return targets;
}

std::vector<Target> require_targets(const Json& entry, std::string_view expected) {
  if (entry.is_empty()) entry.reject(expected);
  return read_targets(entry);
}

std::vector<Target> targets_from(const std::vector<std::string>& texts, const char* flag) {
  return map_to_vector(texts, [&](auto& text) { return Target{Selector(text), flag}; });
}

}  // namespace burnish
