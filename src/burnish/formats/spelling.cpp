#include "formats/spelling.h"

#include <cctype>
#include <map>
#include <set>

#include "formats/selector.h"

namespace burnish {
namespace {

// From the widest, which takes that layer of every block, to the name itself.
std::vector<std::string> spellings_of(const std::string& name) {
  const size_t start = name.find(".layers.");
  if (start == std::string::npos) return {name};
  const std::string one = "re:.*" + Selector::escape(name.substr(start)) + "$";
  std::string every;
  for (size_t i = 0; i < one.size(); ++i) {
    size_t end = i;
    while (i > 0 && one[i - 1] == '.' && std::isdigit(static_cast<unsigned char>(one[end])) != 0)
      ++end;
    if (end > i && one[end] == '\\') {
      every += "\\d+";
      i = end;
    }
    every += one[i];
  }
  return {every, one, name};
}

}  // namespace

std::vector<std::vector<std::string>> under_any_prefix(
    const std::vector<std::vector<std::string>>& lists) {
  std::map<std::string, std::set<size_t>> users;
  for (size_t i = 0; i < lists.size(); ++i) {
    for (const std::string& name : lists[i]) {
      for (const std::string& spelling : spellings_of(name)) users[spelling].insert(i);
    }
  }
  std::vector<std::vector<std::string>> result;
  for (const std::vector<std::string>& names : lists) {
    std::set<std::string> selectors;
    for (const std::string& name : names) {
      for (const std::string& spelling : spellings_of(name)) {
        if (users[spelling].size() > 1 && spelling != name) continue;
        selectors.insert(spelling);
        break;
      }
    }
    result.emplace_back(selectors.begin(), selectors.end());
  }
  return result;
}

}  // namespace burnish
