#include "recipe/survey.h"

#include "families/family.h"
#include "recipe/name_rules.h"

namespace burnish {

Source::Source(Checkpoint checkpoint)
    : weights(std::make_shared<StoredWeights>(std::move(checkpoint))) {
  const Json& config = weights->checkpoint().config();
  if (has_family(config)) model.emplace(weights, describe_model(config));
}

Survey survey_layers(const Source& source, Log& log) {
  if (!source.model) return guess_layers(*source.weights, log);
  const Parameters& parameters = source.model->parameters();
  Survey survey{.spared = {source.model->spec().head.name}};
  for (const BlockSpec& block : source.model->spec().blocks) {
    for (const std::vector<LinearSpec>& stage : block.stages()) {
      std::vector<LinearLayer>& set = survey.sets.emplace_back();
      for (const LinearSpec& linear : stage) {
        const StoredWeight& weight = *source.weights->find(parameters.weight_name(linear.name));
        set.push_back({.name = linear.name,
                       .stored_name = parameters.stored_name(linear.name),
                       .weight = linear.transposed && !weight.layer ? Slice(weight).transposed()
                                                                    : Slice(weight),
                       .conv1d = linear.transposed});
      }
    }
  }
  return survey;
}

}  // namespace burnish
