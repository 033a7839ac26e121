#pragma once

// A load guard stops a runtime that would otherwise load a checkpoint with wrong weights and no
// error. The guard is a sentence, stored under a key of `quantization_config` that this runtime
// validates and the other runtime never reads. The validation error quotes the sentence.

#include "quant/names/architecture.h"

namespace burnish {

/// Returns a compressed-tensors `quantization_config` with a guard that stops `runtime`.
Json with_guard(const Json& section, RuntimeId runtime);
bool has_guard(const Json& section, RuntimeId runtime);
/// Returns the config key that holds the guard for `runtime`.
const char* guard_key(RuntimeId runtime);

}  // namespace burnish
