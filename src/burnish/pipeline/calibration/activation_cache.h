#pragma once

#include <atomic>

#include "backend/backend.h"
#include "base/log.h"
#include "io/spill_file.h"

namespace burnish {

/// Where hidden states wait between two blocks: on the device while it has room, then in main
/// memory, and then on disk. That never changes a result. Not thread-safe.
class ActivationCache {
 public:
  /// A device keeps `working` bytes free, and main memory gives `spare` ones. `folder` is for the
  /// rest.
  ActivationCache(Backend& backend, Log& log, int64_t working, int64_t spare, fs::path folder);

  /// The most that fits in so many spare bytes.
  static int64_t capacity(int64_t spare);

  /// `x`, to be read by way of Backend::upload. It takes up room until its last copy is dropped.
  Tensor put(const Tensor& x);

 private:
  Backend& backend_;
  Log& log_;
  fs::path folder_;
  std::shared_ptr<std::atomic<int64_t>> device_room_;
  std::shared_ptr<std::atomic<int64_t>> host_room_;
  bool device_is_full_ = false;
  std::shared_ptr<SpillFile> file_;
};

}  // namespace burnish
