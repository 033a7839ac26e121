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
    auto& attention = block.get<AttentionSpec>();
    fuse_qkv(attention, attention.name() + ".W_pack", Fusing::kConcatenated);
    if (rotates) continue;
    attention.rotary.reset();
    add_slopes(attention.shape);
  }
  return spec;
}

}  // namespace

Family baichuan_family() { return {{"baichuan"}, "Baichuan", describe}; }

}  // namespace burnish
