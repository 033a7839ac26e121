#pragma once

#include <atomic>

#include "backend/backend.h"
#include "base/log.h"
#include "io/spill_file.h"

namespace burnish {

/// Holds hidden states between blocks: on the device while it has room, then in main memory, and
/// then on disk. The location never changes a result. Not thread-safe.
class ActivationCache {
 public:
  /// The cache leaves `working` bytes free on a device, and uses up to `spare` bytes of main
  /// memory. The rest goes to a file in `folder`.
  ActivationCache(Backend& backend, Log& log, int64_t working, int64_t spare, fs::path folder);

  /// The bytes of tensors that fit in `spare` bytes of main memory.
  static int64_t capacity(int64_t spare);

  /// Returns the cached tensor, which must be read through Backend::upload. It counts against the
  /// cache until its last copy is dropped.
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
