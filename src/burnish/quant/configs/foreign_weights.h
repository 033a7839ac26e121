#pragma once

// Detects a checkpoint's quantization from its tensors alone, whatever its config says.

#include "io/checkpoint.h"

namespace burnish {

/// Throws UnsupportedFormat if a tensor has the layout of a tool that Burnish cannot read.
void require_no_foreign_weights(const Checkpoint& checkpoint);

/// Whether the model is unquantized: it has no integer or FP8 codes, and no weight matrix is stored
/// with anything but a bias. Returns false when in doubt.
bool has_only_dense_weights(const Checkpoint& checkpoint);

}  // namespace burnish
