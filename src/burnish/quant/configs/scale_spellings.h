#pragma once

// Different tools store the same scales under different names, dtypes and shapes. Normalizing them
// to one form lets one Format read them all.

#include "quant/configs/dialect.h"

namespace burnish {

/// Returns a layer's weight scale under any of its known names, or null if it has none.
const TensorInfo* find_weight_scale(const TensorStore& store, const std::string& module);

/// Whether a scale is stored as its exponent, in E8M0.
inline bool holds_exponents(const TensorInfo& scale) {
  return scale.dtype == DType::kF8E8M0 || scale.dtype == DType::kU8;
}

/// Presents each layer's scales, and FP4 codes that are stored as `weight`, in the form that the
/// layer's format expects. No value changes. An input scale that the encoding does not use is
/// hidden. `mx_block_rows` is the number of rows that share each stored scale of an MXFP8 layer.
void normalize_scales(Checkpoint& checkpoint, const LayerEncoding& encoding_of,
                      int64_t mx_block_rows = 1);

}  // namespace burnish
