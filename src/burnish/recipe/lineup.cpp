#include "recipe/lineup.h"

#include "base/text.h"

namespace burnish {
namespace {

using QuantizedLayers = std::map<std::string, QuantizedLayer>;

std::vector<std::vector<QuantizedLayer>> in_sets(QuantizedLayers layers, const Survey& survey) {
  std::vector<std::vector<QuantizedLayer>> sets;
  for (const auto* kind : {&survey.sets, &survey.others}) {
    for (const std::vector<LinearLayer>& fused : *kind) {
      std::vector<QuantizedLayer> set;
      for (const LinearLayer& layer : fused) {
        if (auto found = layers.extract(layer.stored_name))
          set.push_back(std::move(found.mapped()));
      }
      if (!set.empty()) sets.push_back(std::move(set));
    }
  }
  for (const auto& entry : layers) sets.push_back({entry.second});
  return sets;
}

}  // namespace

Lineup::Lineup(const Source& source, const Survey& survey)
    : source(source), survey(survey), section(quantization_section(source.checkpoint().config())) {
  QuantizedLayers layers;
  for (const StoredWeight* weight : source.weights->quantized())
    layers.emplace(weight->layer->module, *weight->layer);
  sets = in_sets(std::move(layers), survey);
  const QuantizationConfig& config = source.weights->quantization();
  attention = config.attention;
  rotates = has_online_use(config.transforms);
  if (config.dialect != nullptr) method = config.dialect->method;
}

Lineup::Lineup(const Plan& plan, const Source& source, const Survey& survey)
    : source(source),
      survey(survey),
      attention(plan.attention),
      rotates(has_online_use(plan.transforms)),
      section(quantization_section(plan.config)),
      method(lower_case(section["quant_method"].or_else("").string())) {
  QuantizedLayers layers;
  for (const Plan::Set& set : plan.sets) {
    for (const Plan::Layer& layer : set.layers) layers.emplace(layer.target.module, layer.target);
  }
  sets = in_sets(std::move(layers), survey);
}

}  // namespace burnish
