// Llama 1 to 3, and the many models that use its class, such as SmolLM2.

#include "families/family.h"
#include "families/parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Json& config) {
  const bool attention_bias = config["attention_bias"].or_else(false).boolean();
  return llama_like(config, {.default_context = 2048,
                             .qkv_bias = attention_bias,
                             .output_bias = attention_bias,
                             .mlp_bias = config["mlp_bias"].or_else(false).boolean()});
}

}  // namespace

Family llama_family() {
  return {.model_type = "llama", .class_prefix = "Llama", .describe = describe};
}

}  // namespace burnish
