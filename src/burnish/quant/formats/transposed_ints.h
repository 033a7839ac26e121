#pragma once

// What AWQ and GPTQ checkpoints have in common: one integer scheme for the whole model, and tensors
// that are [in, out] or [groups, out], with scales in F16.

#include "quant/configs/dialect.h"

namespace burnish {

/// From the config's entries. A group size of -1 means whole rows.
Scheme read_int_scheme(int bits, const Json& group_size, bool symmetric);
int64_t stated_group_size(const Scheme& scheme);

/// The layer in `format`. Throws InputError unless that can stand for it.
QuantizedLayer adopt_ints(QuantizedLayer layer, const Format& format);

/// The one scheme of all the layers. Throws InputError if there are several.
Scheme common_scheme(const QuantizedModel& model);

/// F16 [groups, out]. Throws InputError if a scale is not exactly an F16.
Tensor transposed_scales(Backend& backend, const QuantizedLayer& layer, const QuantParams& params);
/// I8 [groups, out], also for a symmetric grid.
Tensor transposed_zero_points(Backend& backend, const QuantParams& params);

/// The reverse of those two. Throws InputError for a zero point that the config denies.
QuantParams params_from_transposed(Backend& backend, const QuantizedLayer& layer,
                                   const Tensor& scales, const Tensor& zero_points);

}  // namespace burnish
