#include "recipe/variables.h"

#include <cctype>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

constexpr std::string_view kOpening = "eval(";
// Each use of a variable copies its text, and the limit on a recipe's size does not count copies.
constexpr size_t kMaxTextBytes = 1024;

bool in_name(char letter) {
  return letter == '_' || std::isalnum(static_cast<unsigned char>(letter)) != 0;
}

class Expression {
 public:
  // Returns `entry` itself, unless it has the form `eval(...)`.
  static Json evaluate(const Json& entry, const Json& document, Variables& known, int depth) {
    const std::string text = entry.is_string() ? entry.string() : "";
    if (!text.starts_with(kOpening) || !text.ends_with(')')) return entry;
    const std::string_view inner(text.begin() + kOpening.size(), text.end() - 1);
    return Expression(entry, inner, document, known).value(depth);
  }

 private:
  Expression(const Json& entry, std::string_view text, const Json& document, Variables& known)
      : entry_(entry), rest_(text), document_(document), known_(known) {}

  Json value(int depth) {
    // A variable on its own need not be a number.
    const std::string_view whole = rest_;
    if (const std::string word = name(); !word.empty() && at_end()) return look_up(word, depth);
    rest_ = whole;
    const double result = sum(depth);
    if (!at_end() || !std::isfinite(result)) fail();
    const bool whole_number = result == std::round(result) && std::fabs(result) < 0x1p53;
    return whole_number ? Json(static_cast<int64_t>(result)) : Json(result);
  }

  Json look_up(const std::string& name, int depth) {
    if (const auto known = known_.find(name); known != known_.end()) return known->second;
    const Json value = document_[name];
    if (value.is_null() || value.is_object() || value.is_array()) {
      throw InputError(
          "{} uses `{}`, which is not a value at the top of the recipe. Define it there.",
          entry_.place(), name.substr(0, 80));
    }
    if (value.is_string() && value.string().size() > kMaxTextBytes)
      value.reject("a variable of at most " + count_of(kMaxTextBytes, "byte"));
    if (depth > Json::kMaxDepth) throw InputError("{} depends on itself.", value.place());
    return known_[name] = evaluate(value, document_, known_, depth + 1);
  }

  double sum(int depth) {
    double result = product(depth);
    while (const char sign = take("+-")) result += (sign == '+' ? 1 : -1) * product(depth);
    return result;
  }

  double product(int depth) {
    double result = factor(depth);
    while (const char sign = take("*/")) {
      result = sign == '*' ? result * factor(depth) : result / factor(depth);
    }
    return result;
  }

  double factor(int depth) {
    if (depth > Json::kMaxDepth) fail();
    if (take("-") != 0) return -factor(depth + 1);
    if (take("(") != 0) {
      const double result = sum(depth + 1);
      if (take(")") == 0) fail();
      return result;
    }
    if (const std::string word = name(); !word.empty()) return look_up(word, depth).number();
    double number = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), number);
    if (error != std::errc()) fail();
    rest_.remove_prefix(end - rest_.data());
    return number;
  }

  std::string name() {
    if (at_end() || std::isdigit(static_cast<unsigned char>(rest_[0])) != 0) return "";
    std::string word(rest_.begin(), std::find_if_not(rest_.begin(), rest_.end(), in_name));
    rest_.remove_prefix(word.size());
    return word;
  }

  char take(std::string_view signs) {
    if (at_end() || signs.find(rest_[0]) == std::string_view::npos) return 0;
    const char sign = rest_[0];
    rest_.remove_prefix(1);
    return sign;
  }

  bool at_end() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.empty();
  }

  [[noreturn]] void fail() const {
    entry_.reject("arithmetic on numbers and variables, with + - * / and parentheses");
  }

  const Json& entry_;
  std::string_view rest_;
  const Json& document_;
  Variables& known_;
};

}  // namespace

Json substitute_variables(const Json& document, Variables& used) {
  return document.with_strings(
      [&](const Json& text) { return Expression::evaluate(text, document, used, 0); });
}

}  // namespace burnish
