#pragma once

#include <functional>
#include <vector>

#include "base/json.h"
#include "tensor/tensor.h"

namespace burnish {

/// Rotary position embedding with transformers' scalings: default, linear,
/// dynamic, llama3, yarn and longrope.
class Rope {
 public:
  /// Reads `rope_parameters`, or the older `rope_theta` and `rope_scaling`. Throws InputError.
  Rope(const Json& config, int64_t width, int64_t context, double default_theta = 10000);

  /// An entry of those settings, or else of the config itself.
  static Json setting(const Json& config, const char* key);

  /// Fills rows of Backend::rotate's table for the positions from `first`, which end a sequence.
  void tabulate(int64_t first, const Tensor& rotation) const;

  /// The values of each head that are turned.
  [[nodiscard]] int64_t width() const { return width_; }
  /// The context, or the longer one that a scaling stretches the model to.
  [[nodiscard]] int64_t reach() const { return reach_; }

 private:
  int64_t width_;
  int64_t reach_;
  /// Radians a position for each pair. Two of the scalings depend on the sequence's length.
  std::function<std::vector<float>(int64_t length)> frequencies_;
  float amplitude_ = 1;
};

}  // namespace burnish
