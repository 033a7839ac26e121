#include <algorithm>

#include "base/text.h"
#include "model/families/heads.h"
#include "model/families/runtime_options.h"

namespace burnish {

// For each NAME in this list, a file in this folder defines `Family NAME_family()`.
// clang-format off
#define BURNISH_FAMILIES(X) \
  X(baichuan) X(bloom) X(chatglm) X(deepseek_v2) X(deepseek_v3) X(deepseek_v32) X(deepseek_v4) \
  X(falcon) X(gemma2) X(gemma3) X(gemma4) X(glm4_moe) X(glm4_moe_lite) X(glm5_next) \
  X(glm_moe_dsa) X(gpt2) X(gpt_bigcode) X(gpt_neox) X(gpt_oss) X(gptj) X(granite) X(granitemoe) \
  X(granitemoehybrid) X(hy_v3) X(hy_v4) X(idefics3) X(internlm) X(kimi_linear) X(laguna) X(llama) \
  X(llama4) X(llava) X(mimo_v2_flash) X(minimax_m2) X(minimax_m3) X(ministral3) X(mistral) \
  X(mistral4) X(mixtral) X(mllama) X(mpt) X(muse_glimmer) X(nemotron_h) X(olmo2) X(olmo3) X(opt) \
  X(phi3) X(qwen) X(qwen2) X(qwen2_moe) X(qwen2_vl) X(qwen2_5_vl) X(qwen3) X(qwen3_moe) \
  X(qwen3_next) X(qwen3_vl) X(qwen3_vl_moe) X(qwen3_5) X(qwen3_5_moe) X(qwen4_exp) X(smollm3) \
  X(step3p5) X(wrappers) X(yi)
// clang-format on

#define BURNISH_DECLARE_FAMILY(name) Family name##_family();
BURNISH_FAMILIES(BURNISH_DECLARE_FAMILY)

#define BURNISH_LIST_FAMILY(name) name##_family(),
std::vector<Family> all_families() { return {BURNISH_FAMILIES(BURNISH_LIST_FAMILY)}; }

Config Config::defaulting(const Json::Members& defaults) const {
  Config result = *this;
  for (const auto& [key, value] : defaults) {
    if (!contains(key)) static_cast<Json&>(result) = result.with(key, value);
  }
  return result;
}

Config Config::aliasing(std::initializer_list<std::pair<const char*, const char*>> aliases) const {
  Config result = *this;
  for (const auto& [alias, key] : aliases) {
    if (!(*this)[alias].is_null()) static_cast<Json&>(result) = result.with(key, (*this)[alias]);
  }
  return result;
}

Config Config::dropping(std::initializer_list<const char*> keys) const {
  Config result = *this;
  for (const char* key : keys) static_cast<Json&>(result) = result.without(key);
  return result;
}

std::string Config::spelling(const std::string& prefix,
                             std::initializer_list<const char*> spellings) const {
  return *std::find_if(spellings.begin(), spellings.end() - 1,
                       [&](const char* spelled) { return has_tensor(prefix + spelled); });
}

std::optional<Family> find_family(const std::string& model_type) {
  for (Family& family : all_families()) {
    if (std::ranges::count(family.model_types, model_type) > 0) return std::move(family);
  }
  return std::nullopt;
}

DecoderSpec describe_model(const Config& config) {
  const std::string type = config["model_type"].or_else("").string();
  const std::optional<Family> family = find_family(type);
  if (!family) {
    throw Unsupported(
        "{}: this version cannot run a \"{}\" model. The manual's page on model families lists "
        "those that it can run.",
        config["model_type"].place(), type.substr(0, 80));
  }
  const std::string task_class = read_task_class(config, *family);
  require_supported_options(config, *family);
  DecoderSpec spec = family->describe(config);
  require_described_attention(config, *family, spec);
  spec.task_class = task_class;
  if (!task_class.empty()) spec.has_head = spec.tied = false;
  if (!family->class_prefix.empty())
    spec.attention_class = std::string(family->class_prefix) + "Attention";
  return spec;
}

Config config_of(const Checkpoint& checkpoint) {
  const auto tensors = std::make_shared<const std::vector<TensorInfo>>(checkpoint.tensors());
  const auto has_tensor = [tensors](std::string_view part) {
    return std::ranges::any_of(*tensors, [&](const TensorInfo& tensor) {
      return tensor.name.find(part) != std::string::npos;
    });
  };
  return {checkpoint.config(), has_tensor};
}

DecoderSpec describe_model(const Checkpoint& checkpoint) {
  const Config config = config_of(checkpoint);
  DecoderSpec spec = describe_model(config);
  find_head(config, checkpoint.tensors(), spec);
  return spec;
}

std::optional<DecoderSpec> describe_if_supported(const Checkpoint& checkpoint) try {
  return describe_model(checkpoint);
} catch (const Unsupported&) {
  return std::nullopt;
}

Model as_model(Checkpoint checkpoint) {
  DecoderSpec spec = describe_model(checkpoint);
  return {std::make_shared<StoredWeights>(std::move(checkpoint)), std::move(spec)};
}

}  // namespace burnish
