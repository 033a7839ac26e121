#pragma once

#include "model/layer_index.h"

namespace burnish {

/// Compares what the bytes of two checkpoints' safetensors files are spent on. Returns a list of
/// objects with `part`, `before` and `after`.
Json compare_bytes(const Source& before, const Source& after);

}  // namespace burnish
