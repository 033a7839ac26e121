#include "quant/names/name_selectors.h"

#include <set>

#include "base/random.h"
#include "quant/names/selector.h"
#include "support.h"

namespace burnish {
namespace {

bool any_matches(const std::vector<std::string>& selectors, const std::string& name) {
  return std::ranges::any_of(
      selectors, [&](const std::string& text) { return Selector(text).matches(name, ""); });
}

// Few parts, so that many names end like others.
std::string random_module_name(Random& random) {
  constexpr std::array kParts = {"model", "layers", "visual", "mlp", "w1", "0", "1", "12", "a+b"};
  std::string name;
  for (int64_t parts = random.below(5); parts > 0; --parts)
    name += std::string(kParts[random.below(kParts.size())]) + ".";
  return name + kParts[random.below(5)];
}

TEST(NameSelectors, MatchTheNamesOfTheirOwnListAndNoOthers) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Random random(seed);
    std::set<std::string> names;
    while (names.size() < 24) names.insert(random_module_name(random));
    std::vector<std::vector<std::string>> lists(3);
    for (const std::string& name : names) lists[random.below(3)].push_back(name);
    const auto selectors = selectors_for(lists, /*has_vllm_names=*/seed % 2 == 0);
    for (size_t own = 0; own < lists.size(); ++own) {
      for (const std::string& name : lists[own]) {
        for (size_t other = 0; other < lists.size(); ++other)
          EXPECT_EQ(any_matches(selectors[other], name), other == own) << seed << " " << name;
      }
    }
  }
}

TEST(NameSelectors, LeaveThePrefixOpenAndCountNoExperts) {
  std::vector<std::vector<std::string>> lists(2);
  for (int block = 0; block < 40; ++block) {
    for (int expert = 0; expert < 64; ++expert)
      lists[block % 2].push_back(fmt::format("backbone.layers.{}.experts.{}.up", block, expert));
  }
  const auto selectors = selectors_for(lists, true);
  EXPECT_EQ(selectors[1].size(), 1);
  EXPECT_TRUE(any_matches(selectors[1], "model.language_model.layers.39.experts.0.up"));
  EXPECT_TRUE(any_matches(selectors[1], "layers.1.experts.63.up"));
  EXPECT_FALSE(any_matches(selectors[1], "layers.10.experts.1.up"));
}

}  // namespace
}  // namespace burnish
