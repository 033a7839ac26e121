#pragma once

#include "backend/cpu/machine.h"

namespace burnish::cpu {

/// Backend::attention.
void attention(Machine& machine, const AttentionShape& shape,
               std::span<const AttentionSequence> sequences);

}  // namespace burnish::cpu
