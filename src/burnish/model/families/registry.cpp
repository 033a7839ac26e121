#include <algorithm>

#include "base/text.h"
#include "model/families/heads.h"
#include "model/families/runtime_options.h"

namespace burnish {

Family baichuan_family();
Family bloom_family();
Family chatglm_family();
Family deepseek_v2_family();
Family deepseek_v3_family();
Family falcon_family();
Family gemma2_family();
Family gemma3_family();
Family gpt2_family();
Family gpt_bigcode_family();
Family gpt_neox_family();
Family gpt_oss_family();
Family gptj_family();
Family idefics3_family();
Family internlm_family();
Family llama_family();
Family llava_family();
Family mistral_family();
Family mixtral_family();
Family mllama_family();
Family mpt_family();
Family opt_family();
Family phi3_family();
Family qwen_family();
Family qwen2_family();
Family qwen2_moe_family();
Family qwen2_vl_family();
Family qwen2_5_vl_family();
Family qwen3_family();
Family qwen3_moe_family();
Family qwen3_next_family();
Family qwen3_vl_family();
Family qwen3_5_family();
Family qwen3_5_moe_family();
Family smollm3_family();
Family yi_family();

std::vector<Family> all_families() {
  return {baichuan_family(),    bloom_family(),       chatglm_family(),    deepseek_v2_family(),
          deepseek_v3_family(), falcon_family(),      gemma2_family(),     gemma3_family(),
          gpt2_family(),        gpt_bigcode_family(), gpt_neox_family(),   gpt_oss_family(),
          gptj_family(),        idefics3_family(),    internlm_family(),   llama_family(),
          llava_family(),       mistral_family(),     mixtral_family(),    mllama_family(),
          mpt_family(),         opt_family(),         phi3_family(),       qwen_family(),
          qwen2_family(),       qwen2_moe_family(),   qwen2_vl_family(),   qwen2_5_vl_family(),
          qwen3_family(),       qwen3_moe_family(),   qwen3_next_family(), qwen3_vl_family(),
          qwen3_5_family(),     qwen3_5_moe_family(), smollm3_family(),    yi_family()};
}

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

std::optional<Family> find_family(const std::string& model_type) {
  for (Family& family : all_families()) {
    const auto& types = family.model_types;
    if (std::count(types.begin(), types.end(), model_type) > 0) return std::move(family);
  }
  return std::nullopt;
}

DecoderSpec describe_model(const Config& config) {
  const std::string type = config["model_type"].or_else("").string();
  const std::optional<Family> family = find_family(type);
  if (!family) {
    std::vector<std::string> known;
    for (const Family& each : all_families()) known.emplace_back(each.model_types[0]);
    throw Unsupported("{}: this version cannot run a \"{}\" model, only {}.",
                      config["model_type"].place(), type.substr(0, 80), list_of(known, SIZE_MAX));
  }
  const std::string task_class = read_task_class(config, *family);
  require_supported_options(config);
  DecoderSpec spec = family->describe(config);
  require_described_attention(config, spec);
  spec.task_class = task_class;
  if (!task_class.empty()) spec.has_head = spec.tied = false;
  if (!family->class_prefix.empty())
    spec.attention_class = std::string(family->class_prefix) + "Attention";
  return spec;
}

DecoderSpec describe_model(const Checkpoint& checkpoint) {
  const std::vector<TensorInfo> tensors = checkpoint.tensors();
  const auto has_tensor = [&](std::string_view part) {
    return std::any_of(tensors.begin(), tensors.end(), [&](const TensorInfo& tensor) {
      return tensor.name.find(part) != std::string::npos;
    });
  };
  DecoderSpec spec = describe_model(Config{checkpoint.config(), has_tensor});
  find_head(tensors, spec);
  return spec;
}

Model as_model(Checkpoint checkpoint) {
  DecoderSpec spec = describe_model(checkpoint);
  return {std::make_shared<StoredWeights>(std::move(checkpoint)), std::move(spec)};
}

}  // namespace burnish
