#pragma once

#include "backend/cpu/machine.h"

namespace burnish::cpu {

/// Implements Backend::attention.
void attention(Machine& machine, const AttentionShape& shape,
               std::span<const AttentionSequence> sequences);

/// Replaces a query's dot products with its visible keys by unnormalised softmax weights. Returns
/// the softmax's denominator.
float softmax_numerators(const VectorKernels& vectors, float scale, HeadBias bias, int64_t size,
                         float* row);

void delta_rule(Machine& machine, const DeltaShape& shape,
                std::span<const DeltaSequence> sequences);

}  // namespace burnish::cpu
