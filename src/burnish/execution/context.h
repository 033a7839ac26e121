#pragma once

#include "backend/backend.h"
#include "base/log.h"
#include "execution/memory_budget.h"
#include "execution/ranks.h"

namespace burnish {

/// What one rank works with: its device, the other ranks, the log and its share of the memory.
struct Context {
  Backend& backend;
  Backend& host;       // For work that only moves or checks bytes, which a device would slow down.
  std::string device;  // As --device names it.
  Ranks& ranks;
  Log log;  // Only the first rank's messages reach the caller.
  MemoryBudget memory;

  /// Whether the tensors that are being worked on are in main memory.
  [[nodiscard]] bool works_on_host() const { return &backend == &host; }
};

}  // namespace burnish
