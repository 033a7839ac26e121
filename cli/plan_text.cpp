#include "plan_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/text.h"
#include "terminal.h"

namespace burnish::cli {
namespace {

using Numbers = std::set<int64_t>;

// Formats the numbers as "7" or "{0-3,7}".
std::string ranges_of(const Numbers& numbers) {
  std::string text;
  for (const int64_t number : numbers) {
    if (!numbers.contains(number - 1)) {
      text += fmt::format("{}{}", text.empty() ? "" : ",", number);
    } else if (!numbers.contains(number + 1)) {
      text += fmt::format("-{}", number);
    }
  }
  return numbers.size() > 1 ? "{" + text + "}" : text;
}

// A set of module names that differ only in their numbers.
struct Pattern {
  [[nodiscard]] std::string text() const {
    std::string result = words[0];
    size_t combinations = 1;
    for (size_t i = 0; i < numbers.size(); ++i) {
      result += ranges_of(numbers[i]) + words[i + 1];
      combinations *= numbers[i].size();
    }
    return combinations == count ? result : fmt::format("{} of {}", count, result);
  }

  std::vector<std::string> words;
  std::vector<Numbers> numbers;
  size_t count = 0;
};

std::string name_lines(const std::vector<std::string>& names) {
  std::vector<Pattern> patterns;
  for (const std::string& name : names) {
    std::vector<std::string> words(1);
    std::vector<int64_t> numbers;
    for (size_t start = 0; start <= name.size();) {
      const std::string part = name.substr(start, name.find('.', start) - start);
      if (std::exchange(start, start + part.size() + 1) > 0) words.back() += '.';
      if (part.empty() || part.size() > 9 ||
          part.find_first_not_of("0123456789") != std::string::npos) {
        words.back() += part;
      } else {
        numbers.push_back(std::stoll(part));
        words.emplace_back();
      }
    }
    auto pattern = std::find_if(patterns.begin(), patterns.end(),
                                [&](const Pattern& known) { return known.words == words; });
    if (pattern == patterns.end()) {
      pattern = patterns.insert(pattern, {words, std::vector<Numbers>(numbers.size())});
    }
    for (size_t i = 0; i < numbers.size(); ++i) pattern->numbers[i].insert(numbers[i]);
    ++pattern->count;
  }
  std::string lines;
  for (const Pattern& pattern : patterns) lines += "    " + printable(pattern.text()) + "\n";
  return lines;
}

}  // namespace

std::string plan_text(const CompressResult& plan) {
  std::string text = "Selectors\n";
  for (const auto& [place, selector, ignores, modules] : plan.selectors) {
    text += fmt::format("  {}: \"{}\" {} {}\n{}", printable(place), printable(selector),
                        ignores ? "ignores" : "matches", count_of(std::ssize(modules), "module"),
                        name_lines(modules));
  }
  std::map<std::string, std::vector<std::string>> modules;
  for (const auto& [name, encoding, method, weight_error, pruning_error] : plan.modules) {
    modules[method.empty() ? encoding : fmt::format("{}; by {}", encoding, method)].push_back(name);
  }
  text += "\nModules\n";
  for (const auto& [description, names] : modules) {
    text += fmt::format("  {}\n{}", description, name_lines(names));
  }
  return text + "\n";
}

}  // namespace burnish::cli
