#include "jobs/memory_budget.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "base/text.h"
#include "base/threads.h"
#include "tensor/buffer_pool.h"

namespace burnish {

// The program itself, and what each thread keeps for its slabs and tiles.
MemoryBudget::MemoryBudget(int64_t total, bool stated, int sharers)
    : limit_(total / sharers),
      stated_(stated),
      sharers_(sharers),
      held_((10 + 3 * int64_t{thread_count()}) << 20) {}

int64_t MemoryBudget::peak(int64_t working) const {
  return held_ + working + std::min(working, BufferPool::kSlackBytes);
}

int64_t MemoryBudget::spare(int64_t working) const {
  return limit_ - peak(working) - working / 8 - (8 << 20);
}

void MemoryBudget::require(int64_t working, std::string_view advice) const {
  if (spare(working) >= 0) return;
  const int64_t need = (limit_ - spare(working)) * sharers_;
  // Rounded up, so that the figure can be passed as it is printed.
  int64_t unit = 100'000;
  while (need >= 10'000 * unit) unit *= 1000;
  throw MachineError("This job needs {} of memory, but {} {}.{}{}", byte_size(round_up(need, unit)),
                     stated_ ? "--memory is" : "what is free is", byte_size(limit_ * sharers_),
                     advice.empty() ? "" : " ", advice);
}

}  // namespace burnish
