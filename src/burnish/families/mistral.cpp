// Llama, with an optional sliding window in every block.

#include "families/family.h"
#include "families/parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Json& config) {
  DecoderSpec spec = llama_like(config, {.default_context = 131072, .default_kv_heads = 8});
  for (BlockSpec& block : spec.blocks) block.attention.shape.window = read_window(config, 4096);
  return spec;
}

}  // namespace

Family mistral_family() {
  return {.model_type = "mistral", .class_prefix = "Mistral", .describe = describe};
}

}  // namespace burnish
