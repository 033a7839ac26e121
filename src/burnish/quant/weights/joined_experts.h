#pragma once

// vLLM's loader for gpt-oss takes quantized experts in only one layout, called "joined" here. Each
// expert has a tensor `w13_<suffix>`, in which the rows of its gate and up projections alternate,
// and a tensor `w2_<suffix>` for its down projection. Everything else in Burnish sees three
// separate layers.

#include <mutex>

#include "io/checkpoint.h"
#include "quant/weights/slabs.h"

namespace burnish {

/// Returns the tensors that a file in the joined layout holds for `tensors`, in the same order.
std::vector<TensorInfo> join_experts(const std::vector<TensorInfo>& tensors);

/// Makes a checkpoint list its joined experts as separate layers, and returns whether it has any.
/// Throws InputError for a tensor that cannot be split into its layers.
bool separate_joined_experts(Checkpoint& checkpoint);

/// Takes whole rows of the separate layers' tensors, and writes the joined tensors to `sink`.
/// Thread-safe.
class ExpertJoiner {
 public:
  ExpertJoiner(const std::vector<TensorInfo>& tensors, TensorSink sink);

  /// Rows of a gate or up projection are buffered until the same rows of the other projection
  /// arrive.
  void write(const std::string& name, int64_t offset, const Tensor& part);
  /// Writes the rows that are still buffered, one at a time.
  void flush();

 private:
  struct Destination {
    std::string tensor;
    std::optional<int64_t> parity;  // It is 0 for gate, 1 for up, and unset for down.
    int64_t row_bytes = 0;
  };

  TensorSink sink_;
  std::map<std::string, Destination> destinations_;
  std::mutex mutex_;
  /// The buffered rows, keyed by the joined tensor's name, the byte offset and the number of rows.
  std::map<std::tuple<std::string, int64_t, int64_t>, std::pair<const Destination*, Tensor>>
      waiting_;
};

}  // namespace burnish
