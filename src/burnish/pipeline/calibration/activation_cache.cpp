#include "pipeline/calibration/activation_cache.h"

#include <algorithm>

namespace burnish {
namespace {

using Room = std::shared_ptr<std::atomic<int64_t>>;

// Owns a tensor's storage, and returns its bytes to the budget when the tensor is dropped.
struct Lease {
  void operator()(std::byte* /*address*/) {
    storage.reset();
    *room += bytes;
  }

  std::shared_ptr<std::byte> storage;
  Room room;
  int64_t bytes;
};

Tensor leased(const Tensor& x, const Room& room) {
  *room -= x.storage_bytes();
  return x.over({x.storage().get(), Lease{x.storage(), room, x.storage_bytes()}}, x.device());
}

}  // namespace

// The device keeps half as much again as `working` free, for the next block, for reduced-precision
// copies of operands, and for gaps between buffers.
ActivationCache::ActivationCache(Backend& backend, Log& log, int64_t working, int64_t spare,
                                 fs::path folder)
    : backend_(backend),
      log_(log),
      folder_(std::move(folder)),
      device_room_(std::make_shared<std::atomic<int64_t>>(backend.device_memory().value_or(0) -
                                                          working * 3 / 2)),
      host_room_(std::make_shared<std::atomic<int64_t>>(capacity(spare))) {}

// A device spills into pinned buffers, which are somewhat larger than their tensors.
int64_t ActivationCache::capacity(int64_t spare) { return std::max<int64_t>(spare, 0) / 5 * 4; }

Tensor ActivationCache::put(const Tensor& x) {
  if (!x.defined() || std::get_deleter<Lease>(x.storage()) != nullptr) return x;
  if (!x.on_host()) {
    if (x.storage_bytes() <= *device_room_) return leased(x, device_room_);
    if (!std::exchange(device_is_full_, true))
      log_.note("Hidden states that do not fit on the GPU are kept in main memory.");
  }
  if (x.storage_bytes() <= *host_room_) return leased(backend_.spill(x), host_room_);
  if (!file_) file_ = std::make_shared<SpillFile>(folder_);
  // A copy from the device may still be in flight, and only the device can wait for it.
  return file_->park(backend_.upload(x).host());
}

}  // namespace burnish
