#include "recipe/lineup.h"

#include "base/text.h"
#include "recipe/dequantizing.h"

namespace burnish {

Lineup::Lineup(const Source& source, const Survey& survey)
    : source(source),
      survey(survey),
      config(source.checkpoint().config()),
      section(quantization_section(config)),
      dense_experts(expert_layouts(source, survey)),
      joined_experts(source.weights->has_joined_experts()) {
  std::map<std::string, QuantizedLayer> layers;
  for (const StoredWeight* weight : source.weights->quantized())
    layers.emplace(weight->layer->module, *weight->layer);
  add_layers(std::move(layers));
  for (const LinearLayer* layer : survey.layers()) {
    if (layer->weight.weight().layer && is_expert(layer->stored_name))
      dense_experts.erase(experts_of(layer->stored_name));
  }
  const QuantizationConfig& quantization = source.weights->quantization();
  attention = quantization.attention;
  rotates = has_online_use(quantization.transforms);
  if (quantization.dialect != nullptr) method = quantization.dialect->method;
}

Lineup::Lineup(const Plan& plan, const Source& source, const Survey& survey)
    : source(source),
      survey(survey),
      attention(plan.attention),
      rotates(has_online_use(plan.transforms)),
      config(plan.config),
      section(quantization_section(config)),
      method(lower_case(section["quant_method"].or_else("").string())),
      dense_experts(plan.dense_experts),
      joined_experts(plan.joins_experts) {
  std::map<std::string, QuantizedLayer> layers;
  for (const Plan::Set& set : plan.sets) {
    for (const Plan::Layer& layer : set.layers) layers.emplace(layer.target.module, layer.target);
  }
  add_layers(std::move(layers));
}

void Lineup::add_layers(std::map<std::string, QuantizedLayer> layers) {
  for (const auto& [module, layer] : layers) {
    encodings_.emplace(module, layer.encoding);
    has_several_encodings_ = has_several_encodings_ || layer.encoding != encodings_.begin()->second;
  }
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
}

const Encoding* Lineup::encoding_of(const std::string& module) const {
  const auto found = encodings_.find(module);
  return found == encodings_.end() ? nullptr : &found->second;
}

bool Lineup::dequantizes() const {
  return is_compressed_tensors() && section[kDequantizeKey].equals(true);
}

std::string what_it_does(RuntimeId runtime, LoadOutcome outcome) {
  if (outcome == LoadOutcome::kUnknown)
    return fmt::format("It is unknown whether {} loads", name_of(runtime));
  return fmt::format("{} {}", name_of(runtime),
                     outcome == LoadOutcome::kMisreads ? "misreads" : "refuses");
}

}  // namespace burnish
