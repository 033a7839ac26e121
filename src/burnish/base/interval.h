#pragma once

#include <cstdint>
#include <vector>

namespace burnish {

/// The half-open range of indices [begin, end).
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  bool operator==(const Interval&) const = default;

  [[nodiscard]] int64_t size() const { return end - begin; }
  [[nodiscard]] bool contains(int64_t index) const { return index >= begin && index < end; }
  [[nodiscard]] Interval times(int64_t factor) const { return {begin * factor, end * factor}; }
  [[nodiscard]] Interval plus(int64_t shift) const { return {begin + shift, end + shift}; }
};
using Intervals = std::vector<Interval>;

/// Returns every index of every interval, in order.
inline std::vector<int32_t> indices_in(const Intervals& intervals) {
  std::vector<int32_t> indices;
  for (const auto [begin, end] : intervals) {
    for (int64_t i = begin; i < end; ++i) indices.push_back(static_cast<int32_t>(i));
  }
  return indices;
}

}  // namespace burnish
