#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "backend/cuda/nvidia/streams.h"

namespace burnish::cuda {

/// A pool of pinned host memory, which the GPU can copy asynchronously. Pinning pages is far slower
/// than filling them, so buffers are reused. Thread-safe.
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
  /// Records that a copy uses the buffer at `address` until `done`. Ignores memory outside the
  /// pool.
  void reserve(const std::byte* address, const Event& done);
  /// Returns the event that ends the last recorded copy of the buffer at `address`.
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
  std::multimap<int64_t, std::byte*> idle_;  // Keyed by size.
};

}  // namespace burnish::cuda
