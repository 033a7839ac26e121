#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace burnish {

/// Allocates uninitialised host memory that is aligned to a cache line. Throws std::bad_alloc.
std::shared_ptr<std::byte> allocate_buffer(int64_t bytes);

/// Allocates host buffers and keeps the freed ones for reuse, because faulting in fresh pages costs
/// several times as much as the kernel that fills them. The pool's total size stays within
/// kSlackBytes of the peak usage. Thread-safe; buffers may outlive the pool.
class BufferPool {
 public:
  static constexpr int64_t kSlackBytes = 32 << 20;
  /// Smaller buffers come from the heap, which already reuses them well.
  static constexpr int64_t kPooledBytes = 128 << 10;

  BufferPool();

  std::shared_ptr<std::byte> take(int64_t bytes);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace burnish
