#pragma once

#include "model/families/parts.h"

namespace burnish {

/// Version 2.5 has RMS norms, gated MLPs and window attention. Version 3 has learned positions and
/// DeepStack, which adds the outputs of some of its blocks to the language model's first blocks.
enum class QwenVision { k2, k2Point5, k3 };

/// Adds the vision tower, and gives the language model M-RoPE. It does nothing if the checkpoint
/// lacks the tower's tensors.
void add_qwen_tower(const Config& config, QwenVision version, DecoderSpec& spec,
                    const Json& default_sections);

}  // namespace burnish
