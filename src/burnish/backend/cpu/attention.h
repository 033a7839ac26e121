#pragma once

#include "backend/cpu/machine.h"

namespace burnish::cpu {

/// Backend::attention.
void attention(Machine& machine, const AttentionShape& shape,
               std::span<const AttentionSequence> sequences);

/// Turns a query's products with the keys that it sees into weights. Returns what those are to be
/// divided by.
float weigh_keys(const VectorKernels& vectors, float scale, HeadBias bias, int64_t size,
                 float* row);

void delta_rule(Machine& machine, const DeltaShape& shape,
                std::span<const DeltaSequence> sequences);

}  // namespace burnish::cpu
