#pragma once

// As much of oneTBB as base/threads.cpp uses, on the standard library's threads. ThreadSanitizer
// cannot see how the real one, which is not built with it, orders its tasks.

#include <algorithm>
#include <cstdint>
#include <future>
#include <utility>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming)
namespace tbb {

inline constexpr int kCores = 4;
inline thread_local int arena_size = kCores;

namespace info {
inline int default_concurrency() { return kCores; }
}  // namespace info

namespace this_task_arena {
inline int max_concurrency() { return arena_size; }
void isolate(auto work) { work(); }
}  // namespace this_task_arena

struct global_control {
  enum Parameter { max_allowed_parallelism };
  global_control(Parameter /*parameter*/, int /*value*/) {}
};

struct task_arena {
  explicit task_arena(int size) : outer(std::exchange(arena_size, size)) {}
  ~task_arena() { arena_size = outer; }
  void execute(auto work) { work(); }

  int outer;
};

template <typename T>
struct blocked_range {
  blocked_range(T first, T last, T grain) : first(first), last(last), grain(grain) {}
  [[nodiscard]] T begin() const { return first; }
  [[nodiscard]] T end() const { return last; }

  T first, last, grain;
};

template <typename T>
void parallel_for(const blocked_range<T>& range, auto body) {
  const T parts = std::min<T>(arena_size, (range.last + range.grain - 1) / range.grain);
  std::vector<std::future<void>> tasks;
  for (T i = 0; i < parts; ++i) {
    tasks.push_back(std::async(std::launch::async, [&, i, size = arena_size] {
      arena_size = size;
      body(blocked_range<T>(range.last * i / parts, range.last * (i + 1) / parts, range.grain));
    }));
  }
  for (std::future<void>& task : tasks) task.get();
}

}  // namespace tbb
// NOLINTEND(readability-identifier-naming)
