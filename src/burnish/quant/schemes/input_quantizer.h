#pragma once

#include "quant/weights/slabs.h"

namespace burnish {

/// Fake-quantizes a linear layer's input or output activations, as a runtime would quantize them.
struct InputQuantizer {
  Scheme scheme;
  /// The scale and zero point of a static scheme, or the global scale of NVFP4.
  StoredParams stored;

  /// Makes a quantizer for activations whose calibration data spanned `range`, in a model of type
  /// `dtype`.
  static InputQuantizer calibrated(const Scheme& scheme, Range range, DType dtype);

  /// Returns the scales and zero points for `x`, which is [tokens, features] in BF16, F16 or F32.
  QuantParams params_for(Backend& backend, const Tensor& x) const;
  Tensor operator()(Backend& backend, const Tensor& x) const;
};

/// Returns the tensors that hold `stored` for the layer's input and output activations. A side has
/// none unless Encoding::has_scale is true for it.
std::vector<TensorInfo> activation_layout(const QuantizedLayer& layer);
void store_quantizer(const QuantizedLayer& layer, Side side, const InputQuantizer& quantizer,
                     const TensorSink& sink);
/// Returns nothing if the activations on `side` are not quantized. Throws InputError for an invalid
/// scale.
std::optional<InputQuantizer> load_quantizer(const TensorStore& store, const QuantizedLayer& layer,
                                             Side side);

}  // namespace burnish
