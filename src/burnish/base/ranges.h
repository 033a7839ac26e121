#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <vector>

namespace burnish {

/// Returns `function(item)` for each item, in order. `function` may be a pointer to a member. If
/// `Element` is given, the results are converted to it.
template <typename Element = void, typename Range, typename Function>
auto map_to_vector(Range&& range, Function function) {
  using Result = std::decay_t<decltype(std::invoke(function, *std::begin(range)))>;
  std::vector<std::conditional_t<std::is_void_v<Element>, Result, Element>> results;
  for (auto&& item : range) results.emplace_back(std::invoke(function, item));
  return results;
}

/// Adds up `function(item)` in order, as an int64_t or a double.
template <typename Range, typename Function>
auto sum_over(const Range& range, Function function) {
  using Result = std::decay_t<decltype(std::invoke(function, *std::begin(range)))>;
  std::conditional_t<std::is_integral_v<Result>, int64_t, double> total = 0;
  for (const auto& item : range) total += std::invoke(function, item);
  return total;
}

/// Returns the largest `function(item)`, or `floor` if that is larger.
template <typename Range, typename Function>
int64_t max_over(const Range& range, Function function, int64_t floor = 0) {
  for (const auto& item : range) floor = std::max<int64_t>(floor, std::invoke(function, item));
  return floor;
}

/// Returns the first member of each pair, in order.
template <typename Map>
auto keys_of(const Map& map) {
  return map_to_vector(map, &Map::value_type::first);
}

}  // namespace burnish
