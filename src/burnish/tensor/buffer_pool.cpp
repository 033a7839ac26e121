#include "tensor/buffer_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <new>
#include <span>
#include <vector>

#include "base/integers.h"

namespace burnish {
namespace {

constexpr std::align_val_t kCacheLine{64};
constexpr size_t kMaxIdleRuns = 256;

// Mapped and pooled memory would hide overruns and stale pointers from AddressSanitizer.
#ifdef __SANITIZE_ADDRESS__
constexpr bool kHeapOnly = true;
#else
constexpr bool kHeapOnly = false;
#endif

// A range of whole pages. It may span several mmap calls, or cover only some of one call's pages.
using Pages = std::span<std::byte>;

int64_t in_whole_pages(int64_t bytes) { return round_up(bytes, ::sysconf(_SC_PAGESIZE)); }

Pages map(int64_t bytes) {
  void* mapped = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  ::madvise(mapped, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(mapped), static_cast<size_t>(bytes)};
}

void unmap(Pages pages) { ::munmap(pages.data(), pages.size()); }

}  // namespace

std::shared_ptr<std::byte> allocate_buffer(int64_t bytes) {
  if (kHeapOnly) {
    return {static_cast<std::byte*>(::operator new(bytes, kCacheLine)),
            [](std::byte* memory) { ::operator delete(memory, kCacheLine); }};
  }
  if (bytes < BufferPool::kPooledBytes) {
    // glibc pads an aligned request, so it cannot reuse a freed buffer of the same size. The heap
    // would then grow with every small layer that passes through it.
    size_t room = bytes + static_cast<size_t>(kCacheLine);
    void* block = ::operator new(room);
    void* start = block;
    std::align(static_cast<size_t>(kCacheLine), bytes, start, room);
    return {static_cast<std::byte*>(start), [block](std::byte*) { ::operator delete(block); }};
  }
  const Pages pages = map(bytes);
  return {pages.data(), [pages](std::byte*) { unmap(pages); }};
}

// Free page ranges are split and merged, so they can serve buffers of any size.
struct BufferPool::State {
  using Runs = std::vector<Pages>;

  ~State() { std::ranges::for_each(idle, unmap); }

  Pages take(int64_t bytes) {
    const std::lock_guard lock(mutex);
    // Take the shortest range that fits. Among equals, the newest is the likeliest to be cached.
    auto fit = idle.end();
    for (auto run = idle.begin(); run != idle.end(); ++run) {
      if (std::ssize(*run) >= bytes && (fit == idle.end() || run->size() <= fit->size())) fit = run;
    }
    const Pages pages = fit != idle.end() ? cut(fit, bytes) : map(bytes);
    used_bytes += bytes;
    peak_bytes = std::max(peak_bytes, used_bytes);
    trim();
    return pages;
  }

  void give_back(Pages pages) {
    const std::lock_guard lock(mutex);
    used_bytes -= std::ssize(pages);
    idle_bytes += std::ssize(pages);
    std::erase_if(idle, [&](Pages run) {
      std::byte* first = std::min(run.data(), pages.data());
      const size_t both = run.size() + pages.size();
      if (first + both != std::max(std::to_address(run.end()), std::to_address(pages.end())))
        return false;
      pages = {first, both};
      return true;
    });
    idle.push_back(pages);
    trim();
  }

  Pages cut(Runs::iterator run, int64_t bytes) {
    const Pages front = run->first(bytes);
    *run = run->subspan(bytes);
    if (run->empty()) idle.erase(run);
    idle_bytes -= bytes;
    return front;
  }

  void trim() {
    const auto excess = [&] { return used_bytes + idle_bytes - peak_bytes - kSlackBytes; };
    while (idle.size() > kMaxIdleRuns) unmap(cut(idle.begin(), std::ssize(idle.front())));
    while (excess() > 0) unmap(cut(idle.begin(), std::min(excess(), std::ssize(idle.front()))));
  }

  std::mutex mutex;
  Runs idle;  // Oldest first.
  int64_t idle_bytes = 0;
  int64_t used_bytes = 0;
  int64_t peak_bytes = 0;
};

BufferPool::BufferPool() : state_(std::make_shared<State>()) {}

std::shared_ptr<std::byte> BufferPool::take(int64_t bytes) {
  if (kHeapOnly || bytes < kPooledBytes) return allocate_buffer(bytes);
  const Pages pages = state_->take(in_whole_pages(bytes));
  return {pages.data(), [state = state_, pages](std::byte*) { state->give_back(pages); }};
}

}  // namespace burnish
