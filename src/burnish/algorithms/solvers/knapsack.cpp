#include "algorithms/solvers/knapsack.h"

#include <algorithm>

namespace burnish {

// Starts from the smallest options, and repeatedly takes the upgrade that still fits and has the
// most gain for its size.
std::vector<size_t> fill_knapsack(const std::vector<std::vector<Option>>& items, int64_t budget) {
  std::vector<size_t> choices;
  for (const std::vector<Option>& options : items) {
    const auto smallest =
        std::ranges::min_element(options, {}, [](Option x) { return std::pair(x.size, x.loss); });
    choices.push_back(smallest - options.begin());
    budget -= smallest->size;
  }
  while (true) {
    double best_rate = 0;
    std::pair<size_t, size_t> best;
    for (size_t item = 0; item < items.size(); ++item) {
      const Option& now = items[item][choices[item]];
      for (size_t next = 0; next < items[item].size(); ++next) {
        const auto [size, loss] = items[item][next];
        if (size <= now.size || size - now.size > budget) continue;
        const double rate = (now.loss - loss) / static_cast<double>(size - now.size);
        if (rate > best_rate) best = {item, next};
        best_rate = std::max(best_rate, rate);
      }
    }
    if (best_rate == 0) return choices;
    const auto [item, next] = best;
    budget -= items[item][next].size - items[item][choices[item]].size;
    choices[item] = next;
  }
}

}  // namespace burnish
