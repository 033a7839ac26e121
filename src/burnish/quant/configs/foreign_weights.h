#pragma once

// What the tensors alone show of a checkpoint's quantization, whatever its config says.

#include "io/checkpoint.h"

namespace burnish {

/// Throws UnsupportedFormat if a tensor shows the layout of a tool that has no reader here.
void require_no_foreign_weights(const Checkpoint& checkpoint);

/// Whether the tensors are those of an unquantized model: there are no integer or FP8 codes, and
/// nothing but a bias is stored with any matrix. In doubt, the answer is no.
bool has_only_dense_weights(const Checkpoint& checkpoint);

}  // namespace burnish
