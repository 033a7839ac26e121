#pragma once

#include "pipeline/job.h"

namespace burnish {

/// Deals independent items to the ranks by their `size` in elements, and hands `work` this rank's,
/// in order and a few at a time. Those that an earlier run finished are left out.
template <typename T, typename Size, typename Work>
void for_each_piece(Job& job, std::vector<T> items, Size size, Work work) {
  // Where a piece is read twice, the second time should find it still in the page cache.
  constexpr int64_t kElements = 64 << 20;
  items = job.ranks.own_among(std::move(items), size);
  std::vector<std::span<const T>> pieces;
  for (std::span<const T> rest = items; !rest.empty(); rest = rest.subspan(pieces.back().size())) {
    size_t count = 0;
    for (int64_t elements = 0; count < rest.size() && elements < kElements; ++count)
      elements += size(rest[count]);
    pieces.push_back(rest.first(count));
  }
  int64_t most = 0;
  for (const auto& theirs : job.ranks.gather_lists(std::vector{std::ssize(pieces)}))
    most = std::max<int64_t>(most, theirs[0]);
  job.journal.for_each(most, [&](int64_t piece) {
    if (piece < std::ssize(pieces)) work(pieces[piece]);
  });
}

}  // namespace burnish
