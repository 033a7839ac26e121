#pragma once

// A runtime that would load a checkpoint with wrong weights, and give no error, is made to stop.
// The guard is a sentence in a key of `quantization_config` that this runtime validates and the
// other never reads. The runtime's error quotes the sentence.

#include "quant/names/architecture.h"

namespace burnish {

/// A `quantization_config` of compressed-tensors, with a guard that stops `runtime`.
Json with_guard(const Json& section, RuntimeId runtime);
bool has_guard(const Json& section, RuntimeId runtime);
/// The key that holds the guard.
const char* guard_key(RuntimeId runtime);

}  // namespace burnish
