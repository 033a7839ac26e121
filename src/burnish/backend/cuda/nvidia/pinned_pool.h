#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "backend/cuda/nvidia/streams.h"

namespace burnish::cuda {

/// Host memory that the GPU's copy engines can reach on their own. Pinning pages is far slower than
/// filling them, so buffers are kept for reuse. Thread-safe.
class PinnedPool {
 public:
  PinnedPool() = default;
  PinnedPool(const PinnedPool&) = delete;
  PinnedPool& operator=(const PinnedPool&) = delete;
  /// Every buffer must have been given back.
  ~PinnedPool();

  /// Throws std::bad_alloc.
  std::byte* take(int64_t bytes);
  bool holds(const std::byte* address);
  /// Says that a copy uses the buffer at `address` until `done`. Other memory is ignored.
  void reserve(const std::byte* address, const Event& done);
  /// When the last such copy of a buffer ends.
  std::optional<Event> reserved_until(const std::byte* address);
  void give_back(std::byte* memory);

 private:
  struct Buffer {
    int64_t bytes;
    std::optional<Event> reserved;
  };

  void release_idle();
  Buffer* find(const std::byte* address);

  std::mutex mutex_;
  std::map<std::byte*, Buffer, std::less<>> buffers_;
  std::multimap<int64_t, std::byte*> idle_;  // By size.
};

}  // namespace burnish::cuda
