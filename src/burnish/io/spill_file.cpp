#include "io/spill_file.h"

#include <bit>
#include <utility>

#include "base/integers.h"
#include "base/threads.h"

namespace burnish {
namespace {

// A spilled tensor's address is its file offset plus one page, because a null address would mean an
// undefined tensor.
constexpr int64_t kPage = 4096;
// The bytes that one thread reads at a time. Writes are not split, since a file serializes them.
constexpr int64_t kPiece = 2 << 20;

}  // namespace

Tensor SpillFile::park(const Tensor& x) {
  const int64_t size = round_up(x.storage_bytes(), kPage);
  int64_t offset = 0;
  {
    const std::lock_guard lock(mutex_);
    const auto gap = gaps_.find(size);
    offset = gap != gaps_.end() ? gaps_.extract(gap).mapped() : std::exchange(end_, end_ + size);
  }
  const auto release = [self = shared_from_this(), size, offset](std::byte* /*address*/) {
    const std::lock_guard lock(self->mutex_);
    self->gaps_.emplace(size, offset);
  };
  Tensor parked = x.over({std::bit_cast<std::byte*>(kPage + offset), release}, this);
  file_.write(offset, {x.storage().get(), static_cast<size_t>(x.storage_bytes())});
  return parked;
}

Tensor SpillFile::download(const Tensor& x) {
  const Tensor bytes(DType::kU8, {x.storage_bytes()});
  const int64_t offset = std::bit_cast<int64_t>(x.storage().get()) - kPage;
  parallel_for(x.storage_bytes(), kPiece, [&](int64_t begin, int64_t end) {
    file_.read(offset + begin, bytes.bytes().subspan(begin, end - begin));
  });
  return x.over(bytes.storage(), nullptr);
}

}  // namespace burnish
