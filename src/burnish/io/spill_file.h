#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "base/file.h"
#include "tensor/tensor.h"

namespace burnish {

/// A place on disk for tensors that do not fit in memory. It has no name, so even a kill leaves
/// nothing behind. Thread-safe.
class SpillFile final : public Device, public std::enable_shared_from_this<SpillFile> {
 public:
  explicit SpillFile(const fs::path& folder) : file_(File::nameless(folder)) {}

  /// A copy in the file of a tensor on the host. Its space is reused once it is dropped.
  Tensor park(const Tensor& x);
  Tensor download(const Tensor& x) override;

 private:
  File file_;
  std::mutex mutex_;
  std::multimap<int64_t, int64_t> gaps_;  // Offsets by size.
  int64_t end_ = 0;
};

}  // namespace burnish
