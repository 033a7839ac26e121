#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "base/json.h"
#include "tensor/tensor.h"

namespace burnish {

/// Rotary position embedding with transformers' scalings: default, linear,
/// dynamic, llama3, yarn, longrope and proportional.
class Rope {
 public:
  /// Reads `rope_parameters`, or the older `rope_theta` and `rope_scaling`. Throws InputError.
  Rope(const Json& config, int64_t width, int64_t context, double default_theta = 10000);

  /// Returns an entry of the RoPE settings, or else of the config itself.
  static Json setting(const Json& config, const char* key);

  /// A position in time, height and width. For a text token all three are equal.
  using Position = std::array<int64_t, 3>;

  /// A vision tower's 2D RoPE: half of the pairs rotate by height, and the rest by width.
  static Rope axial(int64_t width, double theta);
  /// Enables Qwen's M-RoPE, where `sections` counts the pairs of each axis. Throws InputError.
  void enable_mrope(const Json& sections, bool interleaved);
  [[nodiscard]] bool has_axes() const { return !axes_.empty(); }

  /// Fills a row of Backend::rotate's table for each position in a sequence of `length` tokens.
  void tabulate(std::span<const Position> positions, int64_t length, const Tensor& rotation) const;

  /// The number of values in each head that are rotated.
  [[nodiscard]] int64_t width() const { return width_; }
  /// The context, or the longer context that RoPE scaling extends the model to.
  [[nodiscard]] int64_t max_length() const { return max_length_; }

 private:
  int64_t width_;
  int64_t max_length_;
  /// Returns each pair's radians per position. Two of the scalings depend on the sequence's length.
  std::function<std::vector<float>(int64_t length)> frequencies_;
  float amplitude_ = 1;
  std::vector<int> axes_;  // Each pair's axis. It is empty if positions have only one axis.
};

}  // namespace burnish
