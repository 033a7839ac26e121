#pragma once

// What the formats have in common.

#include "quant/formats/format.h"

namespace burnish {

/// Throws UnsupportedFormat for codes with three axes, where the format has only matrices.
[[noreturn]] void reject_quantized_stack(const TensorStore& store, const std::string& name);

/// The shape of a tensor that must have so many axes, none of them empty or absurdly long.
const Shape& require_axes(const TensorStore& store, const std::string& name, size_t axes);

/// The type of a tensor that must have a weight type.
DType require_weight_type(const TensorStore& store, const std::string& name);

/// A tensor with one value for each part of the layer, as compressed-tensors shapes it.
LayerTensor per_part(const QuantizedLayer& layer, TensorRole holds, std::string_view suffix,
                     DType dtype);

/// The layer's placements, for the rows that these scales cover.
QuantParams params_from(const QuantizedLayer& layer, const Tensor& scales,
                        const Tensor& zero_points = {});

/// F32 [1].
Tensor scalar(float value);
/// The value of a tensor with one element, which must be a usable scale. Throws InputError.
float positive_scalar(const Tensor& tensor, const std::string& name);

/// Whether a layer of known size has a `g_idx` table of that name, and one that is more than the
/// plain order of columns. Throws InputError if it names a group that does not exist.
bool scatters_columns(const TensorStore& store, const QuantizedLayer& layer,
                      const std::string& name);

}  // namespace burnish
