#pragma once

#include "pipeline/job.h"

namespace burnish {

/// Divides independent items among the ranks by their `size` in elements, and calls `work` with
/// this rank's items, in order and one chunk at a time. Chunks that an interrupted run finished are
/// skipped.
template <typename T, typename Size, typename Work>
void for_each_chunk(Job& job, std::vector<T> items, Size size, Work work) {
  // If a chunk is read twice, it should still be in the page cache the second time.
  constexpr int64_t kElements = 64 << 20;
  items = job.ranks.assigned_items(std::move(items), size);
  std::vector<std::span<const T>> chunks;
  for (std::span<const T> rest = items; !rest.empty(); rest = rest.subspan(chunks.back().size())) {
    size_t count = 0;
    for (int64_t elements = 0; count < rest.size() && elements < kElements; ++count)
      elements += size(rest[count]);
    chunks.push_back(rest.first(count));
  }
  const auto counts = job.ranks.gather_lists(std::vector{std::ssize(chunks)});
  job.journal.for_each(std::ranges::max(counts)[0], [&](int64_t chunk) {
    if (chunk < std::ssize(chunks)) work(chunks[chunk]);
  });
}

}  // namespace burnish
