#include <algorithm>

#include "base/text.h"
#include "families/family.h"

namespace burnish {
namespace {

std::vector<Family> all_families() {
  return {gpt2_family(), llama_family(), mistral_family(), qwen2_family(), qwen3_family()};
}

std::optional<Family> find_family(const Json& config) {
  for (const Family& family : all_families()) {
    if (family.model_type == config["model_type"].or_else("").string()) return family;
  }
  return std::nullopt;
}

}  // namespace

DecoderSpec describe_model(const Json& config) {
  if (const std::optional<Family> family = find_family(config)) {
    DecoderSpec spec = family->describe(config);
    spec.attention_class = std::string(family->class_prefix) + "Attention";
    return spec;
  }
  config["model_type"].reject("an architecture that this version can run: " + known_families());
}

bool has_family(const Json& config) {
  const std::vector<std::string> classes =
      config["architectures"].or_else(Json::array({})).strings();
  const auto predicts_tokens = [](const std::string& name) {
    return name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel");
  };
  return find_family(config) && std::all_of(classes.begin(), classes.end(), predicts_tokens);
}

std::string known_families() {
  std::vector<std::string> names;
  for (const Family& family : all_families()) names.emplace_back(family.model_type);
  return list_of(names);
}

Model as_model(Checkpoint checkpoint) {
  DecoderSpec spec = describe_model(checkpoint.config());
  return {std::make_shared<StoredWeights>(std::move(checkpoint)), std::move(spec)};
}

}  // namespace burnish
