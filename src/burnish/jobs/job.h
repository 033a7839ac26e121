#pragma once

#include <functional>

#include "base/log.h"
#include "data/companion.h"
#include "nn/model.h"

namespace burnish {

/// What every job works with.
struct Job {
  Backend& backend;
  Backend& host;  // For work that only moves or checks bytes, which a device would slow down.
  Log log;
  Companion companion;
  std::optional<TemporaryFolder> outlines;

  /// A folder or, if no such path exists, a hub id, which is downloaded. Reads headers only.
  Checkpoint open_checkpoint(const std::string& name);
  /// The same without a download. For a hub id, every weight reads as zero.
  Checkpoint open_outline(const std::string& name);
  /// The same as a model to run.
  Model open_model(const std::string& name);
};

/// Runs `work` on the runtime's device and threads. The standard library's failures leave as Error.
void run_job(const Runtime& runtime, const std::function<void(Job&)>& work);

/// The same for a job that only moves or compares bytes. It needs no device, and says so.
void run_host_job(const Runtime& runtime, const std::function<void(Job&)>& work);

/// Throws InputError unless an option's value lies in [min, max].
void require_range(const char* option, int64_t value, int64_t min, int64_t max = 1 << 30);

}  // namespace burnish
