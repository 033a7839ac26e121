#pragma once

#include "formats/scheme.h"
#include "ops/ops.h"
#include "stats/observer.h"

namespace burnish {

/// Places the scheme's grid so that it just covers each part of `weight`, as llm-compressor's
/// default observer does.
///
/// A scale that spans rows covers `whole` instead, if that is given. Then `weight` may be a slab of
/// a layer, or one of several layers that share the scale.
Placements fit_min_max(Backend& backend, const Tensor& weight, const Scheme& scheme,
                       std::optional<Range> whole = std::nullopt);

/// From the ranges of layers that a runtime fuses, what each one's `whole` is.
std::vector<Range> share_ranges(std::vector<Range> ranges, const Scheme& scheme);

/// The placements of the whole weights of a fused set, by any observer. `importance` has one value
/// for each column, or none.
std::vector<Placements> fit_scales(Backend& backend, const std::vector<Tensor>& weights,
                                   const Scheme& scheme, const Observer& observer,
                                   std::span<const float> importance);

}  // namespace burnish
