#pragma once

// What the families with a DeltaNet share.

#include "model/families/llama_parts.h"
#include "model/sublayers/delta_net.h"

namespace burnish {

/// Describes a model with a gated DeltaNet in most blocks, and gated attention in the others. If it
/// `fuses`, the DeltaNet has Qwen3-Next's layers, and otherwise those of Qwen3.5.
DecoderSpec qwen_hybrid(const Config& given, bool fuses);

/// Describes Kimi's delta attention. `at` is its module, and ends in a dot.
DeltaNetSpec delta_attention(const Config& config, const DecoderSpec& spec, const std::string& at);

}  // namespace burnish
