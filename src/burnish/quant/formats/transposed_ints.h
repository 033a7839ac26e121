#pragma once

// What AWQ and GPTQ checkpoints have in common: one integer scheme for the whole model, tensors
// that are [in, out] or [groups, out], and F16 scales.

#include "quant/configs/dialect.h"

namespace burnish {

/// Builds a scheme from a config's entries. A group size of -1 means one scale per output channel.
Scheme read_int_scheme(int bits, const Json& group_size, bool symmetric);
int64_t stated_group_size(const Scheme& scheme);

/// Returns the layer with `format` as its format. Throws InputError if the format cannot represent
/// it.
QuantizedLayer adopt_ints(QuantizedLayer layer, const Format& format);

/// Returns the scheme that all the layers share. Throws InputError if they differ.
Scheme common_scheme(const QuantizedModel& model);

/// Returns the tensors `qweight`, whose shape is `words`, `scales` and `qzeros`.
std::vector<LayerTensor> transposed_layout(const QuantizedLayer& layer, const Shape& words);

/// Returns the scales as F16 [groups, out]. Throws InputError if F16 cannot represent one exactly.
Tensor transposed_scales(Backend& backend, const QuantizedLayer& layer, const QuantParams& params);
/// Returns the zero points as I8 [groups, out]. They are all 0 for a symmetric scheme.
Tensor transposed_zero_points(Backend& backend, const QuantParams& params);

/// The inverse of `transposed_scales` and `transposed_zero_points`. Throws InputError if the scheme
/// is symmetric and a zero point is not 0.
QuantParams params_from_transposed(Backend& backend, const QuantizedLayer& layer,
                                   const Tensor& scales, const Tensor& zero_points);

}  // namespace burnish
