#pragma once

#include "model/families/llama_parts.h"

namespace burnish {

/// Replaces each block's attention with DeepSeek V4's, and adds the RoPE tables.
void add_compressed_attention(const Config& config, DecoderSpec& spec);

}  // namespace burnish
