#pragma once

#include <cstdint>
#include <functional>

namespace burnish {

/// Runs `job` with a pool of `threads` threads behind `parallel_for`; 0 takes every core.
void run_with_threads(int threads, const std::function<void()>& job);

/// The size of the current pool.
int thread_count();

/// Calls `body(begin, end)` on ranges that cover [0, count) once, and waits. Ranges of up to
/// `grain` items are not split. Where the cuts fall depends on timing, so a result must not:
/// each item writes its own output, and sums across items are taken afterwards, in order.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

/// Calls `body(index)` for each index below `count`, each on one thread and starting them in order,
/// so that files are read from front to back. If any throw, the first of those decides the error.
void for_each_in_order(int64_t count, const std::function<void(int64_t)>& body);

/// A grain for items of `elements` values each, so that a task outweighs the cost of starting it.
constexpr int64_t grain_for(int64_t elements) { return 1 + 32768 / (elements + 1); }

}  // namespace burnish
