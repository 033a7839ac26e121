#pragma once

#include <cstdint>
#include <functional>

namespace burnish {

/// Runs `job` with a pool of `threads` threads for `parallel_for`. 0 uses every core.
void run_with_threads(int threads, const std::function<void()>& job);

/// Returns the number of threads in the current pool.
int thread_count();

/// Calls `body(begin, end)` on disjoint ranges that cover [0, count), and waits for them. Ranges of
/// up to `grain` items are not split. The split points depend on timing, and results must not: let
/// each item write its own output, and sum across items afterwards, in order.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

/// Calls `body(index)` in parallel for each index below `count`. The calls start in order, so that
/// files are read from front to back. If several calls throw, the exception of the lowest index is
/// rethrown.
void for_each_in_order(int64_t count, const std::function<void(int64_t)>& body);

/// Returns a `grain` for items of `elements` values each, large enough to outweigh the overhead of
/// a task.
constexpr int64_t grain_for(int64_t elements) { return 1 + 32768 / (elements + 1); }

}  // namespace burnish
