// Baichuan: Llama, with one layer for q, k and v. The 13B has ALiBi instead of rotary positions.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& config) {
  // Only its vocabulary shows that a model is Baichuan 2.
  if (config["vocab_size"].equals(125696))
    throw Unsupported("{}: this version cannot run Baichuan 2, which normalises its head.",
                      config.location());
  const bool rotates = config.contains("max_position_embeddings");
  DecoderSpec spec = llama_like(
      config.defaulting({{"max_position_embeddings", config["model_max_length"].or_else(4096)}}));
  if (!rotates) spec.ropes.clear();
  for (BlockSpec& block : spec.blocks) {
    const AttentionSpec separate = block.get<AttentionSpec>();
    AttentionSpec& fused = block.replace<AttentionSpec>(
        fused_attention(separate.name() + ".W_pack", separate.output.name, Fusing::kConcatenated,
                        spec.width, separate.shape, {}));
    rotates ? void(fused.rotary = separate.rotary) : add_slopes(fused.shape);
  }
  return spec;
}

}  // namespace

Family baichuan_family() { return {{"baichuan"}, "Baichuan", describe}; }

}  // namespace burnish
