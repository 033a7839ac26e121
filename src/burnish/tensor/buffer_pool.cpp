#include "tensor/buffer_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <new>

namespace burnish {
namespace {

constexpr std::align_val_t kCacheLine{64};
// The heap already reuses smaller blocks well.
constexpr int64_t kPooledBytes = 128 << 10;
constexpr size_t kMaxIdleBuffers = 256;

// Mapped and pooled memory would hide overruns and stale pointers from AddressSanitizer.
#ifdef __SANITIZE_ADDRESS__
constexpr bool kHeapOnly = true;
#else
constexpr bool kHeapOnly = false;
#endif

struct Buffer {
  std::shared_ptr<std::byte> memory;
  int64_t bytes = 0;
};

}  // namespace

std::shared_ptr<std::byte> allocate_buffer(int64_t bytes) {
  if (kHeapOnly || bytes < kPooledBytes) {
    return {static_cast<std::byte*>(::operator new(bytes, kCacheLine)),
            [](std::byte* memory) { ::operator delete(memory, kCacheLine); }};
  }
  void* mapped = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  ::madvise(mapped, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(mapped), [bytes](std::byte* memory) { ::munmap(memory, bytes); }};
}

struct BufferPool::State {
  Buffer take(int64_t bytes) {
    const std::lock_guard lock(mutex);
    // The most recently returned buffer that fits is the likeliest to be in a cache.
    const auto fit = std::find_if(idle.begin(), idle.end(), [&](const Buffer& buffer) {
      return buffer.bytes >= bytes && buffer.bytes <= bytes + bytes / 4;
    });
    Buffer buffer;
    if (fit != idle.end()) {
      buffer = std::move(*fit);
      idle_bytes -= buffer.bytes;
      idle.erase(fit);
    } else {
      buffer = {allocate_buffer(bytes), bytes};
    }
    used_bytes += buffer.bytes;
    peak_bytes = std::max(peak_bytes, used_bytes);
    trim();
    return buffer;
  }

  void give_back(Buffer buffer) {
    const std::lock_guard lock(mutex);
    used_bytes -= buffer.bytes;
    idle_bytes += buffer.bytes;
    idle.push_front(std::move(buffer));
    trim();
  }

  void trim() {
    while (idle.size() > kMaxIdleBuffers || used_bytes + idle_bytes > peak_bytes + kSlackBytes) {
      idle_bytes -= idle.back().bytes;
      idle.pop_back();
    }
  }

  std::mutex mutex;
  std::list<Buffer> idle;  // Newest first.
  int64_t idle_bytes = 0;
  int64_t used_bytes = 0;
  int64_t peak_bytes = 0;
};

BufferPool::BufferPool() : state_(std::make_shared<State>()) {}

std::shared_ptr<std::byte> BufferPool::take(int64_t bytes) {
  if (kHeapOnly || bytes < kPooledBytes) return allocate_buffer(bytes);
  Buffer buffer = state_->take(bytes);
  std::byte* memory = buffer.memory.get();
  return {memory, [state = state_, buffer = std::move(buffer)](std::byte*) mutable {
            state->give_back(std::move(buffer));
          }};
}

}  // namespace burnish
