#pragma once

// The steps that masks are made by. Scores are F32, and count by their magnitude.

#include "ops/sparse.h"

namespace burnish::masks {

/// So many of `count` stay. The product is taken in float32 and cut off, as Cerebras' is.
int64_t kept_count(double sparsity, int64_t count);

Tensor all_kept(Backend& backend, const Shape& shape);
/// Uniform, and the same for any number of threads.
Tensor noise(Backend& backend, const Shape& shape, uint64_t seed);

Tensor top(Backend& backend, const Tensor& scores, double sparsity);
Tensor drop_minimum(Backend& backend, const Tensor& scores, const Tensor& mask, double share);
Tensor grow_maximum(Backend& backend, const Tensor& scores, const Tensor& mask, double sparsity);

}  // namespace burnish::masks
