#pragma once

#include "base/json.h"
#include "burnish/sparse.h"

namespace burnish {

/// Computes a value from the step and the number of mask updates before it.
using Hyperparameter = std::function<double(int64_t step, int64_t update)>;
/// Returns whether masks change at a step. Step 0 is the start.
using Updates = std::function<bool(int64_t step)>;

/// Reads a fraction from 0 to 1: a number, a list to cycle through, or `{type, ...}`. Throws
/// InputError.
Hyperparameter read_share(const Json& entry, const sparse::Extensions& extensions);
bool is_constant(const Json& share);

/// Reads a frequency, a list of steps, `{freq, start, stop}`, `{steps}`, or `{type}` of an
/// extension.
Updates read_updates(const Json& entry, const sparse::Extensions& extensions);

/// Rewrites the option `sparsity_schedule`, a list of [step, sparsity] pairs, as the options
/// `schedule` and `sparsity`.
Json expand_sparsity_schedule(const Json& options);

}  // namespace burnish
