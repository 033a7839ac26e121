#include "runtimes/vllm_division.h"

#include <cstdlib>

namespace burnish {

VllmDivision::VllmDivision(const RuntimeView& view) {
  view.source.model ? describe(*view.source.model) : guess(view);
}

std::string VllmDivision::misfit(int64_t ranks) const {
  for (const auto& [heads, kv_heads] : heads_) {
    if (heads % ranks != 0) return fmt::format("{} heads", heads);
    if (kv_heads % ranks != 0 && ranks % kv_heads != 0)
      return fmt::format("{} heads of keys", kv_heads);
  }
  for (const int64_t width : widths_) {
    if (width % ranks != 0) return fmt::format("width of {}", width);
  }
  return "";
}

void VllmDivision::cut(const std::vector<QuantizedLayer>& set, int64_t ranks,
                       VllmProduct& product) const {
  for (const QuantizedLayer& layer : set) {
    const auto found = shares_.find(layer.module);
    const auto [axis, kv_heads] = found == shares_.end() ? Share() : found->second;
    // With fewer heads of keys than ranks, several ranks hold the same one.
    const int64_t pieces = axis == kKeyRows ? std::min(ranks, kv_heads) : ranks;
    product.rows.push_back(layer.rows / (axis == kRows || axis == kKeyRows ? pieces : 1));
    product.columns = layer.columns / (axis == kColumns ? ranks : 1);
  }
}

void VllmDivision::describe(const Model& model) {
  const auto add = [&](const LinearSpec& linear, Share share) {
    shares_[model.parameters().stored_name(linear.name)] = share;
  };
  const auto add_half = [&](const auto& half) {
    for (const LinearSpec& linear : half.projections) add(linear, {kRows});
    add(half.output, {kColumns});
    widths_.insert(half.output.inputs);
  };
  for (const BlockSpec& block : model.spec().blocks) {
    if (block.mlp) add_half(*block.mlp);
    for (size_t i = 0; block.experts && i < block.experts->experts.size(); ++i)
      add_half(block.experts->experts[i]);
    if (const std::optional<DeltaNetSpec>& net = block.delta_net) {
      add_half(*net);
      heads_.emplace(net->shape.key_heads, net->shape.key_heads);
    }
    if (const std::optional<AttentionSpec>& attention = block.attention) {
      add_half(*attention);
      heads_.emplace(attention->shape.heads, attention->shape.kv_heads);
      for (const size_t index : {attention->keys.linear, attention->values.linear}) {
        if (index != attention->queries.linear)
          add(attention->projections[index], {kKeyRows, attention->shape.kv_heads});
      }
    }
  }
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
  heads_.emplace(heads, kv_heads);
  const Selector ends(R"(re:.*\.(o_proj|out_proj|down_proj|dense|dense_4h_to_h|fc2|w2|wo)$)");
  const Selector keys(R"(re:.*\.[kv]_proj$)");
  const Selector starts(R"(re:.*\.((q|q_b|kv_b|qkv|gate|up|gate_up)_proj|fc1|w[13])$)");
  for (const std::vector<LinearLayer>& set : view.layer_index.sets) {
    for (const LinearLayer& layer : set) {
      if (starts.matches(layer.name, "")) shares_[layer.name] = {kRows};
      if (keys.matches(layer.name, "")) shares_[layer.name] = {kKeyRows, kv_heads};
      if (!ends.matches(layer.name, "")) continue;
      shares_[layer.name] = {kColumns};
      widths_.insert(layer.weight.columns());
    }
  }
}

}  // namespace burnish
