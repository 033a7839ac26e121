#pragma once

#include "algorithms/stats/observer.h"
#include "ops/ops.h"
#include "quant/schemes/scheme.h"

namespace burnish {

/// Returns the min-max scale and zero point of each group of `weight`, as llm-compressor's default
/// observer does.
///
/// A per-tensor or global scale is computed from `whole`, if that is given. `weight` may then be a
/// slab of a layer, or one of several layers that share the scale.
QuantParams fit_min_max(Backend& backend, const Tensor& weight, const Scheme& scheme,
                        std::optional<Range> whole = std::nullopt);

/// Takes the ranges of layers that a runtime fuses, and returns each layer's `whole` for
/// `fit_min_max`. Fused layers always share NVFP4's global scale. With `shares_fp8_scale`, they
/// also share a per-tensor FP8 scale, which they do not in llm-compressor.
std::vector<Range> share_ranges(std::vector<Range> ranges, const Scheme& scheme,
                                bool shares_fp8_scale);

/// Returns the scales and zero points of the whole weights of a fused set, using any observer.
/// `importance` has one value for each column, or is empty.
std::vector<QuantParams> fit_scales(Backend& backend, const std::vector<Tensor>& weights,
                                    const Scheme& scheme, const Observer& observer,
                                    std::span<const float> importance,
                                    bool shares_fp8_scale = false);

}  // namespace burnish
