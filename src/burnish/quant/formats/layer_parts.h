#pragma once

// Functions that several formats share.

#include "quant/formats/format.h"

namespace burnish {

/// Throws UnsupportedFormat for codes with three axes, where the format has only matrices.
[[noreturn]] void reject_quantized_stack(const TensorStore& store, const std::string& name);

/// Returns a tensor's shape. Throws InputError unless it has `axes` axes, each of length 1 to 2^24.
const Shape& require_axes(const TensorStore& store, const std::string& name, size_t axes);

/// Returns a tensor's dtype. Throws InputError unless it is BF16, F16 or F32.
DType require_weight_type(const TensorStore& store, const std::string& name);

/// Describes a tensor with one value for each quantization group of the layer, such as its scales,
/// in the shape that compressed-tensors uses.
LayerTensor per_group(const QuantizedLayer& layer, TensorRole holds, std::string_view suffix,
                      DType dtype);

/// Returns the usual layout of a layer's codes: offset binary for integers, and the bit pattern for
/// floats.
BitLayout bit_layout(const QuantizedLayer& layer);
/// Builds the layer's QuantParams for the rows that `scales` covers.
QuantParams params_from(const QuantizedLayer& layer, const Tensor& scales,
                        const Tensor& zero_points = {});

/// Returns an F32 tensor of shape [1].
Tensor scalar(float value);
/// Returns the only element of a scale tensor. Throws InputError unless it is positive, and both it
/// and its reciprocal are finite.
float positive_scalar(const Tensor& tensor, const std::string& name);

/// Whether the layer has a `g_idx` tensor called `name` that is not in the trivial order. The
/// layer's shape must be set. Throws InputError if the tensor refers to a group that does not
/// exist.
bool scatters_columns(const TensorStore& store, const QuantizedLayer& layer,
                      const std::string& name);

}  // namespace burnish
