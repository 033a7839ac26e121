#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace burnish {

struct Option {
  int64_t size = 0;
  double loss = 0;
};

/// Solves a multiple-choice knapsack problem greedily. Returns the index of one option for each
/// item, such that the sizes fit the budget and the total loss is nearly minimal. The loss exceeds
/// the optimum by at most the gain of upgrading one item. If nothing fits, each item gets its
/// smallest option.
std::vector<size_t> fill_knapsack(const std::vector<std::vector<Option>>& items, int64_t budget);

}  // namespace burnish
