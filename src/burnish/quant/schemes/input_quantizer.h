#pragma once

#include "quant/weights/slabs.h"

namespace burnish {

/// Rounds a linear layer's input or output to its grid, as a runtime does.
struct InputQuantizer {
  Scheme scheme;
  GroupParams stored;  // The one placement of a static scheme, or the global scale of a nested one.

  /// For inputs that were seen to span `range`, in a model of type `dtype`.
  static InputQuantizer calibrated(const Scheme& scheme, Range range, DType dtype);

  /// `x` is [tokens, features], of any weight type.
  QuantParams place(Backend& backend, const Tensor& x) const;
  Tensor operator()(Backend& backend, const Tensor& x) const;
};

/// The tensors that hold `stored`, for both sides. There are none without Encoding::has_scale.
std::vector<TensorInfo> activation_layout(const QuantizedLayer& layer);
void store_quantizer(const QuantizedLayer& layer, Side side, const InputQuantizer& quantizer,
                     const TensorSink& sink);
/// Nothing if the layer leaves that side alone. Throws InputError for an unusable scale.
std::optional<InputQuantizer> load_quantizer(const TensorStore& store, const QuantizedLayer& layer,
                                             Side side);

}  // namespace burnish
