#pragma once

#include "backend/backend.h"
#include "base/log.h"
#include "execution/memory_budget.h"
#include "execution/ranks.h"

namespace burnish {

/// The resources of one rank: its device, the other ranks, the log and its share of the memory.
struct Context {
  Backend& backend;
  /// The CPU backend, for work that only moves or checks bytes, which a device would slow down.
  Backend& host;
  std::string device;  // The device's name, as --device spells it.
  Ranks& ranks;
  Log log;  // Only the first rank's messages reach the caller.
  MemoryBudget memory;

  /// Whether `backend` computes in host memory.
  [[nodiscard]] bool works_on_host() const { return &backend == &host; }
};

}  // namespace burnish
