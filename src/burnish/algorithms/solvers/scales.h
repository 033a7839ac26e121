#pragma once

#include "algorithms/stats/observer.h"
#include "ops/ops.h"
#include "quant/schemes/scheme.h"

namespace burnish {

/// Places the scheme's grid so that it just covers each part of `weight`, as llm-compressor's
/// default observer does.
///
/// A scale that spans rows covers `whole` instead, if that is given. Then `weight` may be a slab of
/// a layer, or one of several layers that share the scale.
QuantParams fit_min_max(Backend& backend, const Tensor& weight, const Scheme& scheme,
                        std::optional<Range> whole = std::nullopt);

/// From the ranges of layers that a runtime fuses, what each one's `whole` is. They always share a
/// global scale. With `shares_fp8_scale`, they also share FP8's one scale for a whole layer, as
/// llm-compressor's do not.
std::vector<Range> share_ranges(std::vector<Range> ranges, const Scheme& scheme,
                                bool shares_fp8_scale);

/// The placements of the whole weights of a fused set, by any observer. `importance` has one value
/// for each column, or none.
std::vector<QuantParams> fit_scales(Backend& backend, const std::vector<Tensor>& weights,
                                    const Scheme& scheme, const Observer& observer,
                                    std::span<const float> importance,
                                    bool shares_fp8_scale = false);

}  // namespace burnish
