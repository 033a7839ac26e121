#pragma once

// Collective operations on tensors. Device tensors pass through host memory, unless the ranks have
// a Communicator.

#include "backend/backend.h"
#include "execution/ranks.h"

namespace burnish {

/// Sums a contiguous F32 tensor over the ranks, in place. If `to` is a rank, only that rank gets
/// the sum.
void all_reduce(Backend& backend, Ranks& ranks, const Tensor& x, int to = Transport::kEveryone);

/// All-gathers F32 matrices, and concatenates them along the columns in rank order.
Tensor gather_columns(Backend& backend, Ranks& ranks, const Tensor& x);

/// These two give every rank the value that rank `from` has. A tensor may be undefined.
void broadcast(Backend& backend, Ranks& ranks, Tensor& x, int from);
void broadcast(Backend& backend, Ranks& ranks, Weight& weight, int from);

}  // namespace burnish
