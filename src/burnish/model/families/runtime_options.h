#pragma once

// Config keys that transformers or vLLM apply to a model of any architecture.

#include "model/families/family.h"

namespace burnish {

/// Throws Unsupported if the config, or one of its sections, sets such a key that no family runs.
void require_supported_options(const Json& config, const Family& family);

/// Throws Unsupported if the config asks for a sliding window or a type of layer that `spec` does
/// not have. vLLM and transformers' KV cache apply these keys even where the model's class in
/// transformers does not, so such a config has no single meaning.
void require_described_attention(const Json& config, const Family& family, const DecoderSpec& spec);

}  // namespace burnish
