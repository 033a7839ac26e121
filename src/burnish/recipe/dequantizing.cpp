#include "recipe/dequantizing.h"

#include <algorithm>

#include "recipe/architecture_limits.h"

namespace burnish {

bool bypasses_decoding_hook(const Source& source) {
  const Json& config = source.checkpoint().config();
  const std::string& name = source.architecture.class_name();
  const bool generates = name.empty() || name.ends_with("ForCausalLM") ||
                         name.ends_with("ForConditionalGeneration") ||
                         name.ends_with("LMHeadModel");
  return !generates || source.is_sentence_model || config["is_encoder_decoder"].equals(true) ||
         config.contains("thinker_config");
}

bool dequantizes_on_load(const Plan& plan, const Source& source) {
  if (plan.sets.empty() || plan.attention || plan.runtime == RuntimeChoice::kVllm ||
      plan.runtime == RuntimeChoice::kNone) {
    return false;
  }
  const Encoding& encoding = plan.sets[0].encoding();
  const std::string_view storage = storage_kind(encoding, compressed_tensors_dialect().method);
  const Architecture& architecture = source.architecture;
  const auto differs = [&](const Plan::Set& set) {
    return set.encoding() != encoding || set.layers[0].target.is_embedding();
  };
  if (std::ranges::any_of(plan.sets, differs) || !architecture.can_dequantize(storage))
    return false;
  const auto is_cured = [&](const Plan::Set& set) {
    const std::string& module = set.layers[0].target.module;
    const std::optional<LayerFacts> facts =
        is_expert(module) ? std::nullopt : architecture.layer(module);
    return facts && layer_outcome(module, *facts, kTransformers, storage, true) <
                        layer_outcome(module, *facts, kTransformers, storage, false);
  };
  return bypasses_decoding_hook(source) ||
         architecture.failures().outcome(kTransformers, storage) != LoadOutcome::kLoads ||
         std::ranges::any_of(plan.sets, is_cured);
}

LoadOutcome layer_outcome(const std::string& module, const LayerFacts& facts, RuntimeId runtime,
                          std::string_view storage, bool dequantizes) {
  const LoadOutcome outcome = facts.failures->outcome(runtime, storage);
  const bool is_cured = dequantizes && runtime == kTransformers && !is_expert(module) &&
                        facts.kind == LayerFacts::kLinear && outcome != LoadOutcome::kUnknown;
  return is_cured ? LoadOutcome::kLoads : outcome;
}

}  // namespace burnish
