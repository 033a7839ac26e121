#include "execution/memory_budget.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "base/text.h"
#include "base/threads.h"
#include "tensor/buffer_pool.h"

namespace burnish {

// The initial `held_` covers the program itself and each thread's buffers for slabs and tiles.
MemoryBudget::MemoryBudget(Limits limits)
    : limits_(limits), held_((10 + 3 * int64_t{thread_count()}) << 20), threads_(thread_count()) {}

// Each thread maps a stack. OpenBLAS also maps 128 MiB per thread, and hangs if it cannot.
int64_t MemoryBudget::mappable() const {
  return limits_.addresses / limits_.sharers - (int64_t{factors_ ? 136 : 8} << 20) * threads_;
}

int64_t MemoryBudget::peak(int64_t working) const {
  return held_ + working + std::min(working, BufferPool::kSlackBytes);
}

int64_t MemoryBudget::spare(int64_t working) const {
  return std::min(limits_.memory / limits_.sharers, mappable()) - peak(working) - working / 8 -
         (8 << 20);
}

void MemoryBudget::require(int64_t working, std::string_view advice) const {
  if (spare(working) >= 0) return;
  const bool by_ulimit = mappable() < limits_.memory / limits_.sharers;
  const int64_t limit = by_ulimit ? limits_.addresses : limits_.memory;
  const int64_t need = (limit / limits_.sharers - spare(working)) * limits_.sharers;
  // The need is rounded up, so that the printed value is enough if it is passed to --memory.
  int64_t unit = 100'000;
  while (need >= 10'000 * unit) unit *= 1000;
  const char* bound = by_ulimit ? "ulimit leaves" : (limits_.stated ? "--memory is" : "only");
  throw MachineError("This job needs {} of memory, but {} {}{}.{}{}",
                     byte_size(round_up(need, unit)), bound, byte_size(std::max<int64_t>(limit, 0)),
                     by_ulimit || limits_.stated ? "" : " is free", advice.empty() ? "" : " ",
                     advice);
}

}  // namespace burnish
