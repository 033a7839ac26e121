#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace burnish {

struct CompanionChannel;

enum class LogLevel { kDetail, kNote, kWarning };

/// Where a job runs and whom it tells. Only the device and the ranks can change a result, and for
/// the dataset "self" the memory. The library never prints: it calls these functions, one at a
/// time, and an exception from either abandons the job.
struct Runtime {
  /// Threads to use; 0 takes every core that the process may run on.
  int threads = 0;
  std::string device = "cpu";  ///< Or "cuda"; see docs/gpu.md.
  std::function<void(LogLevel level, std::string_view message)> on_log;
  /// `fraction` is the share of the whole job that is done, weighted by expected time. In a job
  /// that goes on from an earlier run, it is the share of what that left.
  std::function<void(double fraction, std::string_view activity)> on_progress;
  /// Workers that divide the job; see docs/ranks.md. They share the threads, and results differ by
  /// rounding. Under an MPI launcher, more than one stands for all its processes, which must all
  /// make the same call.
  int ranks = 1;
  /// The most bytes of main memory that the job may use; 0 takes what the machine or container has
  /// free. See docs/reliability.md.
  int64_t memory = 0;
  std::shared_ptr<CompanionChannel> companion;  ///< For the Python API alone. Leave it null.
};

}  // namespace burnish
