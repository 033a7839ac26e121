#pragma once

#include "formats/slabs.h"

namespace burnish {

/// Rounds a linear layer's input to its grid, as a runtime does before it multiplies.
struct InputQuantizer {
  Scheme scheme;
  Placement stored;  // The one placement of a static scheme, or the global scale of a nested one.

  /// For inputs that were seen to span `range`, in a model of type `dtype`.
  static InputQuantizer calibrated(const Scheme& scheme, Range range, DType dtype);

  /// `x` is [tokens, features], of any weight type.
  Placements place(Backend& backend, const Tensor& x) const;
  Tensor operator()(Backend& backend, const Tensor& x) const;
};

/// The tensors that hold `stored`. There are none without Encoding::has_input_scale.
std::vector<TensorInfo> input_layout(const QuantizedLayer& layer);
void store_inputs(const QuantizedLayer& layer, const InputQuantizer& quantizer,
                  const TensorSink& sink);
/// Nothing if the layer leaves its inputs alone. Throws InputError for an unusable scale.
std::optional<InputQuantizer> load_inputs(const TensorStore& store, const QuantizedLayer& layer);

}  // namespace burnish
