#pragma once

// Tools store the same scales under several names, and in several types and shapes. Showing them
// in one form lets one Format read them all.

#include "quant/configs/dialect.h"

namespace burnish {

/// A layer's weight scale under any of its names. Null if it has none.
const TensorInfo* find_weight_scale(const TensorStore& store, const std::string& module);

/// Whether a scale is stored as its exponent, in E8M0.
inline bool holds_exponents(const TensorInfo& scale) {
  return scale.dtype == DType::kF8E8M0 || scale.dtype == DType::kU8;
}

/// Shows each layer's scales, and FP4 codes that are stored as `weight`, as the format of its
/// encoding has them. No value changes. An input scale that the encoding does not use is hidden.
/// `mx_block_rows` is the number of rows that share each stored scale of an MXFP8 layer.
void normalize_scales(Checkpoint& checkpoint, const LayerEncoding& encoding_of,
                      int64_t mx_block_rows = 1);

}  // namespace burnish
