#include "recipe/survey.h"

#include "families/family.h"
#include "recipe/name_rules.h"

namespace burnish {

Source::Source(Checkpoint checkpoint)
    : weights(std::make_shared<StoredWeights>(std::move(checkpoint))) {
  const Json& config = weights->checkpoint().config();
  if (has_family(config)) model.emplace(weights, describe_model(config));
}

std::vector<const LinearLayer*> Survey::layers() const {
  std::vector<const LinearLayer*> all;
  for (const auto* kind : {&sets, &others}) {
    for (const std::vector<LinearLayer>& set : *kind) {
      for (const LinearLayer& layer : set) all.push_back(&layer);
    }
  }
  return all;
}

Survey survey_layers(const Source& source, Log& log) {
  if (!source.model) return guess_layers(*source.weights, log);
  const Parameters& parameters = source.model->parameters();
  const DecoderSpec& spec = source.model->spec();
  const auto layer_of = [&](const std::string& name, bool conv1d, Role role) {
    const StoredWeight& weight = *source.weights->find(parameters.weight_name(name));
    return LinearLayer{
        .name = name,
        .stored_name = parameters.stored_name(name),
        .weight = conv1d && !weight.layer ? Slice(weight).transposed() : Slice(weight),
        .conv1d = conv1d,
        .role = role};
  };
  Survey survey{.others = {{layer_of(spec.embedding, false, Role::kEmbedding)},
                           {layer_of(spec.head.name, false, Role::kHead)}},
                .spared = {spec.head.name}};
  if (spec.position_embedding) {
    survey.others.push_back({layer_of(*spec.position_embedding, false, Role::kEmbedding)});
  }
  for (const BlockSpec& block : spec.blocks) {
    for (const std::vector<LinearSpec>& stage : block.stages()) {
      std::vector<LinearLayer>& set = survey.sets.emplace_back();
      for (const LinearSpec& linear : stage) {
        set.push_back(layer_of(linear.name, linear.transposed, Role::kLinear));
      }
    }
  }
  return survey;
}

}  // namespace burnish
