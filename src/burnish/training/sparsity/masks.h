#pragma once

// The operations that masks are made with. Scores are F32, and are ranked by magnitude.

#include "ops/sparse.h"

namespace burnish::masks {

/// Returns how many of `count` weights are kept. The product is computed in float32 and truncated,
/// as Cerebras does.
int64_t kept_count(double sparsity, int64_t count);

Tensor all_kept(Backend& backend, const Shape& shape);
/// Returns uniform random scores, which do not depend on the number of threads.
Tensor noise(Backend& backend, const Shape& shape, uint64_t seed);

/// Returns the mask of the largest scores at this sparsity.
Tensor top(Backend& backend, const Tensor& scores, double sparsity);
/// Returns `mask` without the fraction `share` of its weights that have the smallest scores.
Tensor drop_minimum(Backend& backend, const Tensor& scores, const Tensor& mask, double share);
/// Adds the largest scores outside `mask` to the mask, until its sparsity falls to `sparsity`.
Tensor grow_maximum(Backend& backend, const Tensor& scores, const Tensor& mask, double sparsity);

}  // namespace burnish::masks
