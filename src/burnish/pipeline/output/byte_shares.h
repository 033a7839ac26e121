#pragma once

#include "model/layer_index.h"

namespace burnish {

/// Where the bytes of two checkpoints' safetensors files go: a list of `part`, `before` and
/// `after`.
Json compare_bytes(const Source& before, const Source& after);

}  // namespace burnish
