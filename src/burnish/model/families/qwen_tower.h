#pragma once

#include "model/families/parts.h"

namespace burnish {

/// 2.5 has RMS norms, gated MLPs and windows. 3 has learned positions, and also hands the outputs
/// of some blocks to the language model's first ones.
enum class QwenVision { k2, k2Point5, k3 };

/// The tower that takes images of any size, and the three axes that it gives to positions. A
/// checkpoint without its tensors gets neither.
void add_qwen_tower(const Config& config, QwenVision version, DecoderSpec& spec,
                    const Json& usual_sections);

}  // namespace burnish
