#pragma once

#include <functional>
#include <vector>

#include "base/json.h"
#include "tensor/tensor.h"

namespace burnish {

/// Rotary position embedding over the whole head, with transformers' scalings: default, linear,
/// dynamic, llama3, yarn and longrope.
class Rope {
 public:
  /// Reads `rope_parameters`, or the older `rope_theta` and `rope_scaling`. Throws InputError.
  Rope(const Json& config, int64_t head_dim, int64_t context);

  /// Fills rows of Backend::rotate's table for the positions from `first`, which end a sequence.
  void tabulate(int64_t first, const Tensor& rotation) const;

  [[nodiscard]] int64_t head_dim() const { return head_dim_; }
  /// The context, or the longer one that a scaling stretches the model to.
  [[nodiscard]] int64_t reach() const { return reach_; }

 private:
  int64_t head_dim_;
  int64_t reach_;
  /// Radians a position for each pair. Two of the scalings depend on the sequence's length.
  std::function<std::vector<float>(int64_t length)> frequencies_;
  float amplitude_ = 1;
};

}  // namespace burnish
