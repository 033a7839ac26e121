#include "base/threads.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>

namespace burnish {

void run_with_threads(int threads, const std::function<void()>& job) {
  const int cores = tbb::info::default_concurrency();
  if (threads == 0) threads = cores;
  // Unless this limit is raised, an arena gets no more threads than there are cores.
  const tbb::global_control limit(tbb::global_control::max_allowed_parallelism,
                                  std::max(threads, cores));
  tbb::task_arena(threads).execute(job);
}

int thread_count() { return tbb::this_task_arena::max_concurrency(); }

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  if (count <= 0) return;
  if (count <= grain) return body(0, count);
  using Range = tbb::blocked_range<int64_t>;
  tbb::parallel_for(Range(0, count, grain),
                    [&](const Range& range) { body(range.begin(), range.end()); });
}

}  // namespace burnish
