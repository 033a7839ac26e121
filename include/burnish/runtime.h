#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace burnish {

struct CompanionChannel;

enum class LogLevel { kDetail, kNote, kWarning };

/// Where a job runs and how it reports. Of these settings, only `device`, `ranks` and, for the
/// dataset "self", `memory` can change a result. The library never prints. It calls `on_log` and
/// `on_progress`, one call at a time, and an exception from either aborts the job.
struct Runtime {
  /// Threads to use; 0 takes every core that the process may run on.
  int threads = 0;
  std::string device = "cpu";  ///< Or "cuda"; see docs/gpu.md.
  std::function<void(LogLevel level, std::string_view message)> on_log;
  /// `fraction` is the part of the whole job that is done, weighted by expected time. In a resumed
  /// job, it is relative to the work that the earlier run left.
  std::function<void(double fraction, std::string_view activity)> on_progress;
  /// The number of parallel workers; see docs/ranks.md. They share the threads, and their number
  /// changes results only by rounding. Under an MPI launcher, any value above 1 means all the
  /// launcher's processes, which must all make the same call.
  int ranks = 1;
  /// The maximum main memory that the job may use, in bytes; 0 means all that is free in the
  /// machine or container. See docs/reliability.md.
  int64_t memory = 0;
  std::shared_ptr<CompanionChannel> companion;  ///< Only the Python API sets this. Leave it null.
};

}  // namespace burnish
