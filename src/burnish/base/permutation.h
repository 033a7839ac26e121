#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace burnish {

/// Returns the inverse of the permutation `order`, so that `result[order[i]] == i`.
inline std::vector<int32_t> positions_in(std::span<const int32_t> order) {
  std::vector<int32_t> positions(order.size());
  for (int32_t i = 0; i < std::ssize(order); ++i) positions[order[i]] = i;
  return positions;
}

}  // namespace burnish
