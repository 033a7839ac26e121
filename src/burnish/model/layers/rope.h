#pragma once

#include <functional>
#include <vector>

#include <array>
#include <span>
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

  /// A position in time, down and across. Those of text are all three the same.
  using Place = std::array<int64_t, 3>;

  /// A tower's: the first half of the pairs turn with the way down, and the rest with that across.
  static Rope axial(int64_t width, double theta);
  /// Qwen's M-RoPE: so many pairs for each axis, in runs or taking turns. Throws InputError.
  void give_axes(const Json& sections, bool take_turns);
  [[nodiscard]] bool has_axes() const { return !axes_.empty(); }

  /// Fills a row of Backend::rotate's table for each place, in a sequence of that length.
  void tabulate(std::span<const Place> places, int64_t length, const Tensor& rotation) const;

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
  std::vector<int> axes_;  // For each pair, or none.
};

}  // namespace burnish
