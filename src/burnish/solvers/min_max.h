#pragma once

#include "formats/scheme.h"
#include "ops/ops.h"

namespace burnish {

/// Places the scheme's grid so that it just covers each group of `weight`, as llm-compressor's
/// default observer does.
inline Placements fit_min_max(Backend& backend, const Tensor& weight, const Scheme& scheme) {
  return ops::cover_ranges(backend, weight, scheme.grid,
                           scheme.parts(weight.rows(), weight.columns()));
}

}  // namespace burnish
