// Qwen2 and 2.5: Llama, with a bias on q, k and v.

#include "families/family.h"
#include "families/parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Json& config) {
  DecoderSpec spec =
      llama_like(config, {.default_context = 32768, .default_kv_heads = 32, .qkv_bias = true});
  apply_block_windows(config, spec);
  return spec;
}

}  // namespace

Family qwen2_family() {
  return {.model_type = "qwen2", .class_prefix = "Qwen2", .describe = describe};
}

}  // namespace burnish
