#include "runtimes/dequantizing.h"

#include <algorithm>

#include "runtimes/architecture_limits.h"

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

LoadOutcome layer_outcome(const std::string& module, const LayerFacts& facts, RuntimeId runtime,
                          std::string_view storage, bool dequantizes) {
  const LoadOutcome outcome = facts.failures->outcome(runtime, storage);
  const bool dequantizing_fixes_it = dequantizes && runtime == kTransformers &&
                                     !is_expert(module) && facts.kind == LayerFacts::kLinear &&
                                     outcome != LoadOutcome::kUnknown;
  return dequantizing_fixes_it ? LoadOutcome::kLoads : outcome;
}

}  // namespace burnish
