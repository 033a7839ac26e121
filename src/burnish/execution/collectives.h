#pragma once

// Tensors between ranks. Those on a device travel by way of the host, unless the ranks are linked.

#include "backend/backend.h"
#include "execution/ranks.h"

namespace burnish {

/// Replaces an F32 tensor, on one rank or on all, with its sum over the ranks. It has no gaps.
void sum_over(Backend& backend, Ranks& ranks, const Tensor& x, int to = Transport::kEveryone);

/// Each rank's F32 columns, side by side.
Tensor gather_columns(Backend& backend, Ranks& ranks, const Tensor& x);

/// Gives every rank what one has. A tensor may be undefined.
void broadcast(Backend& backend, Ranks& ranks, Tensor& x, int from);
void broadcast(Backend& backend, Ranks& ranks, Weight& weight, int from);

}  // namespace burnish
