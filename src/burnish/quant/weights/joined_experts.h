#pragma once

// vLLM's loader for gpt-oss takes quantized experts in one layout only. Each expert has a tensor
// `w13_<suffix>`, in which the rows of its gate and up projections alternate, and a tensor
// `w2_<suffix>` for its down projection. Everything else in Burnish sees three separate layers.

#include <mutex>

#include "io/checkpoint.h"
#include "quant/weights/slabs.h"

namespace burnish {

/// The tensors that a file holds for these, in the same order.
std::vector<TensorInfo> join_experts(const std::vector<TensorInfo>& tensors);

/// Makes a checkpoint list the joined experts that it has as separate layers. Returns whether it
/// has any. Throws InputError for a tensor that cannot hold two layers.
bool separate_joined_experts(Checkpoint& checkpoint);

/// Takes whole rows of the separate layers' tensors, and hands `sink` the joined ones. Thread-safe.
class ExpertJoiner {
 public:
  ExpertJoiner(const std::vector<TensorInfo>& tensors, TensorSink sink);

  /// Rows of a gate or up projection wait here until the same rows of the other arrive.
  void write(const std::string& name, int64_t offset, const Tensor& part);
  /// Writes the rows that still wait, one at a time.
  void flush();

 private:
  struct Destination {
    std::string tensor;
    std::optional<int64_t> turn;  // 0 for gate and 1 for up. A down projection has none.
    int64_t row_bytes = 0;
  };

  TensorSink sink_;
  std::map<std::string, Destination> destinations_;
  std::mutex mutex_;
  /// By the joined tensor, the offset and the size.
  std::map<std::tuple<std::string, int64_t, int64_t>, std::pair<const Destination*, Tensor>>
      waiting_;
};

}  // namespace burnish
