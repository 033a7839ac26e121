#pragma once

#include "model/layers/outline.h"

namespace burnish {

struct RotarySpec {
  Interval table;  // The columns of Batch::rotation that hold its RoPE table.
  RotaryShape shape;

  [[nodiscard]] Tensor own(const Tensor& rotation) const {
    return rotation.slice_columns(table.begin, table.end);
  }
  Tensor operator()(const BlockContext& context, const Tensor& x) const {
    return ops::rotate(context.compute, shape, x, own(context.batch.rotation));
  }
};

/// Pools each complete window of `rate` tokens into one key. With gates, each channel is weighted
/// by the softmax of its gates over the window. Without, the key is the window's mean.
struct KeyPoolingSpec {
  std::string name;  // Names its entry in the KV cache.
  int64_t rate = 1;
  int64_t width = 0;  // The size of a pooled key.
  /// If true, each token gives two keys: the first joins the next window, and the second its own.
  bool overlaps = false;
  std::string position_bias;  // The name of a tensor that is added to the gates. It may be empty.
  std::optional<NormSpec> norm;
  std::optional<RotarySpec> rotary;  // A pooled key has the position of its window's first token.

  [[nodiscard]] int64_t inputs() const { return overlaps ? 2 * width : width; }
  void outline(Outline& outline) const;
};

class KeyPooling {
 public:
  /// `spec` must outlive this.
  KeyPooling(Backend& backend, const Parameters& parameters, const KeyPoolingSpec& spec);

  /// Returns each segment's pooled keys from position 0 on, or an undefined tensor if it has none.
  /// `gates` is undefined if there is no `position_bias`.
  std::vector<Tensor> operator()(const BlockContext& context, const Tensor& keys,
                                 const Tensor& gates) const;

 private:
  [[nodiscard]] Tensor before_start(Backend& backend, int64_t columns) const;
  [[nodiscard]] Tensor pool(ComputeContext compute, const Tensor& tokens, int64_t windows) const;

  const KeyPoolingSpec& spec_;
  Tensor position_bias_;
  std::optional<Norm> norm_;
};

}  // namespace burnish
