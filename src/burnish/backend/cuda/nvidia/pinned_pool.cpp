#include "backend/cuda/nvidia/pinned_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/integers.h"

namespace burnish::cuda {

PinnedPool::~PinnedPool() {
  for (const auto& [memory, buffer] : buffers_) cudaFreeHost(memory);
}

std::byte* PinnedPool::take(int64_t bytes) {
  // Eight size classes for each power of two are few enough to recur, and waste little.
  const auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(bytes) / 8);
  bytes = round_up(std::max<int64_t>(bytes, 1), std::max<int64_t>(step, 64 << 10));
  {
    const std::lock_guard lock(mutex_);
    for (auto fit = idle_.lower_bound(bytes); fit != idle_.upper_bound(2 * bytes); ++fit) {
      std::optional<Event>& reserved = buffers_.at(fit->second).reserved;
      if (reserved && !reserved->passed()) continue;
      reserved.reset();
      return idle_.extract(fit).mapped();
    }
  }
  void* memory = nullptr;
  cudaError_t status = cudaMallocHost(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    release_idle();
    status = cudaMallocHost(&memory, bytes);
  }
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  check(status);
  const std::lock_guard lock(mutex_);
  return buffers_.emplace(static_cast<std::byte*>(memory), Buffer{bytes}).first->first;
}

bool PinnedPool::holds(const std::byte* address) {
  const std::lock_guard lock(mutex_);
  return find(address) != nullptr;
}

void PinnedPool::reserve(const std::byte* address, const Event& done) {
  const std::lock_guard lock(mutex_);
  if (Buffer* buffer = find(address)) buffer->reserved = done;
}

std::optional<Event> PinnedPool::reserved_until(const std::byte* address) {
  const std::lock_guard lock(mutex_);
  const Buffer* buffer = find(address);
  return buffer != nullptr ? buffer->reserved : std::nullopt;
}

void PinnedPool::give_back(std::byte* memory) {
  const std::lock_guard lock(mutex_);
  idle_.emplace(buffers_.at(memory).bytes, memory);
}

void PinnedPool::release_idle() {
  const std::lock_guard lock(mutex_);
  for (const auto& [bytes, memory] : std::exchange(idle_, {})) {
    if (const std::optional<Event> reserved = buffers_.extract(memory).mapped().reserved)
      reserved->wait();
    check(cudaFreeHost(memory));
  }
}

PinnedPool::Buffer* PinnedPool::find(const std::byte* address) {
  const auto after = buffers_.upper_bound(address);
  if (after == buffers_.begin()) return nullptr;
  auto& [memory, buffer] = *std::prev(after);
  return std::less<>()(address, memory + buffer.bytes) ? &buffer : nullptr;
}

}  // namespace burnish::cuda
