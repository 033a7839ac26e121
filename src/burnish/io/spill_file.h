#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/file.h"
#include "tensor/tensor.h"

namespace burnish {

/// Disk storage for tensors that do not fit in memory. The file is unlinked, so even a killed job
/// leaves nothing behind. Thread-safe.
class SpillFile final : public Device, public std::enable_shared_from_this<SpillFile> {
 public:
  explicit SpillFile(const fs::path& folder) : file_(File::create_unlinked(folder)) {}

  /// Copies a host tensor into the file and returns a handle to the copy. The space is reused once
  /// the handle is destroyed.
  Tensor park(const Tensor& x);
  Tensor download(const Tensor& x) override;

 private:
  File file_;
  std::mutex mutex_;
  std::multimap<int64_t, int64_t> gaps_;  // The offsets of the free ranges, by size.
  int64_t end_ = 0;
};

}  // namespace burnish
