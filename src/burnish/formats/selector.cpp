#include "formats/selector.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>

#include "base/error.h"

namespace burnish {
namespace {

constexpr std::string_view kPatternPrefix = "re:";
// Real patterns take a few hundred steps on a module's name.
constexpr uint32_t kMaxSteps = 1'000'000;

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
  Owned<pcre2_code> code;
  Owned<pcre2_match_context> limits{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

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
  pcre2_set_match_limit(pattern.limits.get(), kMaxSteps);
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

Selector::Match Selector::match(const std::string& module, std::string_view class_name) const {
  if (!pattern_) {
    if (text_ == module) return Match::kName;
    return text_ == class_name ? Match::kClass : Match::kNone;
  }
  const Owned<pcre2_match_data> data(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result = pcre2_match(pattern_->code.get(), units(module), module.size(), 0, 0,
                                 data.get(), pattern_->limits.get());
  if (result == PCRE2_ERROR_NOMATCH) return Match::kNone;
  if (result < 0) {
    throw InputError("\"{}\" could not be matched against {}: {}. Simplify the expression.", text_,
                     module, describe(result));
  }
  return Match::kPattern;
}

std::vector<Target> read_targets(const Json& entry) {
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

}  // namespace burnish
