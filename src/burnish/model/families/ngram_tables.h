#pragma once

#include "model/families/llama_parts.h"

namespace burnish {

/// Puts an n-gram embedding before the other sublayers of each block in `ple_layer_ids`.
void add_ngram_embeddings(const Config& config, DecoderSpec& spec);

}  // namespace burnish
