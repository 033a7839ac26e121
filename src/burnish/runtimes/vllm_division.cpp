#include "runtimes/vllm_division.h"

#include <cstdlib>

namespace burnish {

VllmDivision::VllmDivision(const RuntimeView& view) {
  view.source.model ? describe(*view.source.model) : guess(view);
}

std::string VllmDivision::misfit(int64_t ranks) const {
  for (const auto& [heads, kv_heads] : layout_.heads) {
    if (heads % ranks != 0) return fmt::format("{} heads", heads);
    if (kv_heads % ranks != 0 && ranks % kv_heads != 0) return fmt::format("{} KV heads", kv_heads);
  }
  for (const int64_t width : layout_.widths) {
    if (width % ranks != 0) return fmt::format("width of {}", width);
  }
  return "";
}

void VllmDivision::cut(const std::vector<QuantizedLayer>& set, int64_t ranks,
                       VllmShard& product) const {
  for (const QuantizedLayer& layer : set) {
    const auto found = layout_.splits.find(layer.module);
    const auto [axis, kv_heads] =
        found == layout_.splits.end() ? TensorParallelLayout::Split() : found->second;
    // With fewer KV heads than ranks, several ranks hold the same one.
    const int64_t pieces = axis == kKvHeads ? std::min(ranks, kv_heads) : ranks;
    product.rows.push_back(layer.rows / (axis == kOutputs || axis == kKvHeads ? pieces : 1));
    product.columns = layer.columns / (axis == kInputs ? ranks : 1);
  }
}

void VllmDivision::describe(const Model& model) {
  for (const BlockSpec& block : model.spec().blocks) {
    for (const SublayerSpec& sublayer : block.sublayers) sublayer.kind->add_vllm_splits(layout_);
  }
  for (const auto& [name, split] : std::exchange(layout_.splits, {}))
    layout_.splits[model.parameters().stored_name(name)] = split;
}

void VllmDivision::guess(const RuntimeView& view) {
  const Json& whole = view.source.checkpoint().config();
  const Json config = whole["text_config"].or_else(whole);
  const auto count = [&](const char* key) {
    const std::string text = config[key].dump();  // Some models have a list here.
    return text.size() < 8 ? std::atoll(text.c_str()) : 0;
  };
  const int64_t heads = count("num_attention_heads");
  const int64_t kv_heads = count("num_key_value_heads") > 0 ? count("num_key_value_heads") : heads;
  if (heads <= 0) return;
  layout_.heads.emplace(heads, kv_heads);
  const Selector row_parallel(
      R"(re:.*\.(o_proj|out_proj|down_proj|dense|dense_4h_to_h|fc2|w2|wo)$)");
  const Selector keys(R"(re:.*\.[kv]_proj$)");
  const Selector column_parallel(R"(re:.*\.((q|q_b|kv_b|qkv|gate|up|gate_up)_proj|fc1|w[13])$)");
  for (const std::vector<LinearLayer>& set : view.layer_index.sets) {
    for (const LinearLayer& layer : set) {
      if (column_parallel.matches(layer.name, "")) layout_.splits[layer.name] = {kOutputs};
      if (keys.matches(layer.name, "")) layout_.splits[layer.name] = {kKvHeads, kv_heads};
      if (!row_parallel.matches(layer.name, "")) continue;
      layout_.splits[layer.name] = {kInputs};
      layout_.widths.insert(layer.weight.columns());
    }
  }
}

}  // namespace burnish
