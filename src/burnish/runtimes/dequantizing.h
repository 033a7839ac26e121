#pragma once

// transformers dequantizes a compressed-tensors checkpoint in a hook on the model's outermost
// module. Calls that go to an inner module, such as `SentenceTransformer.encode` and Whisper's
// `generate`, never reach the hook, and some architectures fail even earlier on a packed layer.
// With `kDequantizeKey` in the config, transformers dequantizes the weights as it loads them. vLLM
// ignores the key.

#include "model/layer_index.h"

namespace burnish {

inline constexpr const char* kDequantizeKey = "dequantize";

/// Whether the model's usual calls go to an inner module.
bool bypasses_decoding_hook(const Source& source);

/// Returns whether a runtime loads a quantized layer, according to the architecture facts.
LoadOutcome layer_outcome(const std::string& module, const LayerFacts& facts, RuntimeId runtime,
                          std::string_view storage, bool dequantizes);

}  // namespace burnish
