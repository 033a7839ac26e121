#include "runtimes/expert_layout.h"

#include <algorithm>

#include "quant/names/spelling.h"

namespace burnish {
namespace {

constexpr const char* kTextType = "text_model_type";  // A key within kSourceExperts.

Json recorded_experts(const Source& source) {
  return quantization_section(source.checkpoint().config())[kSourceExperts];
}

// The recorded names become tensor names, so they must be valid names of stacked experts.
std::optional<ExpertLayout> recorded_layout(const Source& source) {
  const Json record = recorded_experts(source);
  if (record["stacks"].is_null()) return std::nullopt;
  ExpertLayout layout = ExpertLayout::from_json(record);
  if (!layout.stacks.empty() && !are_stack_names(layout.stacks))
    record["stacks"].reject("the names of stacked experts, or an empty list");
  return layout;
}

Json with_text_type(const Json& config, const Json& type) {
  return config.with("text_config", config["text_config"].with("model_type", type));
}

}  // namespace

ExpertLayouts expert_layouts(const Source& source, const LayerIndex& layer_index) {
  ExpertLayouts layouts;
  for (const std::vector<LinearLayer>& set : layer_index.sets) {
    if (is_expert(set[0].stored_name)) layouts.try_emplace(experts_of(set[0].stored_name));
  }
  for (const ExpertStacks& stacks : find_expert_stacks(*source.weights)) {
    if (layouts.contains(stacks.module)) layouts[stacks.module] = stacks.layout();
  }
  return layouts;
}

bool is_later_expert(const std::string& module) {
  constexpr std::string_view kExperts = ".experts.";
  const size_t at = module.rfind(kExperts);
  const char next = at == std::string::npos ? '\0' : module[at + kExperts.size()];
  return next >= '1' && next <= '9';
}

// transformers passes dense experts through its decoder for FP8, and drops them in the others.
std::string_view storage_beside_experts(const Encoding* first_quantized) {
  if (first_quantized == nullptr) return kDenseStorage;
  const Grid& grid = first_quantized->weights.grid;
  return grid.floating && grid.bits == 8 ? "fp8" : "packed";
}

ExpertLayout choose_dense_layout(const Source& source, const ExpertLayout& current,
                                 const InferenceRuntimes& runtimes, std::string_view storage) {
  const std::optional<ExpertLayout> recorded = recorded_layout(source);
  if (recorded && storage == kDenseStorage) return *recorded;
  std::vector<ExpertLayout> layouts = {recorded.value_or(current)};
  for (const auto& known : source.architecture.experts().dense_layouts)
    layouts.push_back(known.first);
  const auto failures = [&](const ExpertLayout& layout) {
    return map_to_vector(runtimes, [&](const InferenceRuntime* runtime) {
      return runtime->dense_experts_outcome(source.architecture, layout, storage) >=
             LoadOutcome::kMisreads;
    });
  };
  return *std::ranges::min_element(layouts, {}, failures);
}

bool ExpertMoves::add(const Source& source, const std::string& experts,
                      std::span<const LinearLayer* const> layers, const ExpertLayout& layout) {
  std::map<std::string, Tensor> moved;
  for (const LinearLayer* layer : layers) {
    const Slice& weight = layer->weight;
    moved.emplace(layer->stored_name + ".weight",
                  Tensor{weight, {weight.rows(), weight.columns()}});
    const std::string bias = layer->stored_name + ".bias";
    const StoredWeight* own = source.weights->find(bias);
    if (layer->bias || own != nullptr)
      moved.emplace(bias, Tensor{layer->bias ? *layer->bias : Slice(*own), {weight.rows()}});
  }
  if (!layout.stacks.empty()) {
    const ExpertFacts& facts = source.architecture.experts();
    const auto per_expert = static_cast<size_t>(std::ranges::count_if(
        layers, [](const LinearLayer* layer) { return !is_later_expert(layer->stored_name); }));
    if (per_expert < layout.stacks.size() || per_expert > 3) return false;
    const std::vector<std::string> names = projection_names(facts, per_expert);
    const bool fused = per_expert > layout.stacks.size();
    const auto count = static_cast<int64_t>(layers.size() / per_expert);
    const std::string parent = experts.substr(0, experts.rfind('.') + 1);
    ExpertStacks stacked{.module = experts, .transposed = layout.transposed};
    for (size_t i = 0; i < layout.stacks.size(); ++i) {
      const std::string first = fmt::format("{}.0.{}.", experts, names[fused ? 2 * i : i]);
      const auto weight = moved.find(first + "weight");
      if (weight == moved.end()) return false;
      const int64_t rows = weight->second.shape[0] * (fused && i == 0 ? 2 : 1);
      const int64_t columns = weight->second.shape[1];
      const std::string name = parent + layout.stacks[i];
      const Shape shape =
          layout.transposed ? Shape{count, columns, rows} : Shape{count, rows, columns};
      stacked.weights.push_back(
          &stacks.emplace_back(StoredWeight{{name, weight->second.source.weight().dtype, shape}}));
      const auto bias = moved.find(first + "bias");
      stacked.biases.push_back(bias == moved.end() ? nullptr
                                                   : &stacks.emplace_back(StoredWeight{
                                                         {without_weight(name) + "_bias",
                                                          bias->second.source.weight().dtype,
                                                          {count, rows}}}));
    }
    for (const auto& [name, layer] : stacked.layers(facts)) {
      const auto weight = moved.find(name + ".weight");
      const auto bias = moved.find(name + ".bias");
      if (weight != moved.end() &&
          weight->second.shape == Shape{layer.weight.rows(), layer.weight.columns()})
        weight->second.place = layer.weight;
      if (bias != moved.end()) bias->second.place = layer.bias;
      if ((bias != moved.end()) != layer.bias.has_value()) return false;
    }
    if (std::ranges::any_of(moved, [](const auto& entry) { return !entry.second.place; }))
      return false;
  }
  tensors.merge(moved);
  return true;
}

Json config_with_experts(const Source& source, const Json& section,
                         const std::optional<ExpertLayout>& changed) {
  Json config = source.checkpoint().config();
  const Json earlier = recorded_experts(source);
  if (earlier.contains(kTextType)) config = with_text_type(config, earlier[kTextType].string());
  if (section.is_null()) return with_quantization(config, section);

  const std::optional<ExpertLayout> recorded = recorded_layout(source);
  const std::optional<ExpertLayout>& original = recorded ? recorded : changed;
  return with_quantization(config,
                           original ? section.with(kSourceExperts, original->to_json()) : section);
}

Json with_recorded_text_type(const Json& config, const std::string& type) {
  const Json own = config["text_config"]["model_type"];
  if (!own.is_string()) return config;
  const Json section = quantization_section(config);
  const Json record = section[kSourceExperts].or_else(Json::object({})).with(kTextType, own);
  return with_quantization(with_text_type(config, type), section.with(kSourceExperts, record));
}

}  // namespace burnish
