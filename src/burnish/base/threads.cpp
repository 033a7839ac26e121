#include "base/threads.h"

#ifdef __SANITIZE_THREAD__
#include <plain_tbb.h>
#else
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#endif

#include <algorithm>
#include <atomic>
#include <mutex>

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

void for_each_in_order(int64_t count, const std::function<void(int64_t)>& body) {
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  int64_t failed = count;
  std::exception_ptr error;
  parallel_for(std::min<int64_t>(count, thread_count()), 1,
               [&](int64_t /*begin*/, int64_t /*end*/) {
                 for (int64_t index = next++; index < count; index = next++) {
                   try {
                     // A thread that waits inside `body` must not steal the task of another index.
                     tbb::this_task_arena::isolate([&] { body(index); });
                   } catch (...) {
                     next = count;
                     const std::lock_guard lock(mutex);
                     if (index < failed) error = std::current_exception();
                     failed = std::min(failed, index);
                   }
                 }
               });
  if (error) std::rethrow_exception(error);
}

}  // namespace burnish
