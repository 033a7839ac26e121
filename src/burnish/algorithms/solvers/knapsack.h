#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace burnish {

struct Option {
  int64_t size = 0;
  double loss = 0;
};

/// One of each item's options, by its index, so that their sizes keep to the budget and their
/// losses are nearly the least. The excess is at most what one item's step would gain. If nothing
/// fits, each gets its smallest.
std::vector<size_t> fill_knapsack(const std::vector<std::vector<Option>>& items, int64_t budget);

}  // namespace burnish
