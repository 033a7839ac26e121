#include "runtimes/runtime_view.h"

#include "base/text.h"

namespace burnish {

std::vector<std::span<const LinearLayer>> all_sets(const LayerIndex& layer_index) {
  std::vector<std::span<const LinearLayer>> sets(layer_index.sets.begin(), layer_index.sets.end());
  sets.insert(sets.end(), layer_index.others.begin(), layer_index.others.end());
  return sets;
}

RuntimeView::RuntimeView(const Source& source, const LayerIndex& layer_index)
    : source(source),
      layer_index(layer_index),
      config(source.checkpoint().config()),
      section(quantization_section(config)),
      dense_experts(expert_layouts(source, layer_index)),
      joined_experts(source.weights->has_joined_experts()) {
  std::map<std::string, QuantizedLayer> layers;
  for (const StoredWeight* weight : source.weights->quantized())
    layers.emplace(weight->layer->module, *weight->layer);
  add_layers(std::move(layers));
  for (const LinearLayer* layer : layer_index.layers()) {
    if (layer->weight.weight().layer && is_expert(layer->stored_name))
      dense_experts.erase(experts_of(layer->stored_name));
  }
  const QuantizationConfig& quantization = source.weights->quantization();
  attention = quantization.attention;
  rotates = has_online_use(quantization.transform_config);
  if (quantization.dialect != nullptr) method = quantization.dialect->method;
}

RuntimeView::RuntimeView(const Source& source, const LayerIndex& layer_index, Json config,
                         std::map<std::string, QuantizedLayer> layers)
    : source(source),
      layer_index(layer_index),
      config(std::move(config)),
      section(quantization_section(this->config)),
      method(lower_case(section["quant_method"].or_else("").string())) {
  add_layers(std::move(layers));
}

void RuntimeView::add_layers(std::map<std::string, QuantizedLayer> layers) {
  for (const auto& [module, layer] : layers) {
    encodings_.emplace(module, layer.encoding);
    has_several_encodings = has_several_encodings || layer.encoding != encodings_.begin()->second;
  }
  for (const std::span<const LinearLayer> fused : all_sets(layer_index)) {
    std::vector<QuantizedLayer> set;
    for (const LinearLayer& layer : fused) {
      if (auto found = layers.extract(layer.stored_name)) set.push_back(std::move(found.mapped()));
    }
    if (!set.empty()) sets.push_back(std::move(set));
  }
  for (const auto& entry : layers) sets.push_back({entry.second});
}

const Encoding* RuntimeView::encoding_of(const std::string& module) const {
  const auto found = encodings_.find(module);
  return found == encodings_.end() ? nullptr : &found->second;
}

}  // namespace burnish
