#include "base/text.h"
#include "families/family.h"

namespace burnish {

DecoderSpec describe_model(const Json& config) {
  const Json type = config["model_type"];
  std::vector<std::string> known;
  for (const Family& family :
       {gpt2_family(), llama_family(), mistral_family(), qwen2_family(), qwen3_family()}) {
    if (family.model_type == type.string()) return family.describe(config);
    known.emplace_back(family.model_type);
  }
  type.reject("an architecture that this version knows: " + list_of(known));
}

Model as_model(Checkpoint checkpoint) {
  DecoderSpec spec = describe_model(checkpoint.config());
  return {std::move(checkpoint), std::move(spec)};
}

}  // namespace burnish
