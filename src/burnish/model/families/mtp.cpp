#include "model/families/mtp.h"

#include "base/text.h"
#include "model/families/llama_parts.h"
#include "model/sublayers/mtp_input.h"

namespace burnish {
namespace {

// In these, the rest of an MTP layer is like a block that has full attention, and any experts.
constexpr std::array kModelTypes = {"deepseek_v3",   "deepseek_v32", "glm4_moe",
                                    "glm4_moe_lite", "glm_moe_dsa",  "hy_v3",
                                    "qwen3_5_text",  "qwen3_next",   "qwen3_5_moe_text"};

BlockSpec describe_block(const Config& text, const std::string& prefix) {
  Config config = text.dropping({"architectures", "layer_types", "mlp_only_layers", "indexer_types",
                                 "index_topk_pattern", "mlp_layer_types"});
  for (const char* key : {"num_hidden_layers", "full_attention_interval", "decoder_sparse_step"})
    config = config.setting(key, 1);
  config = config.setting("first_k_dense_replace", 0)
               .setting("mlp_layer_types", Json::array({"sparse"}));
  config.only_block = prefix;
  // The model's vision tower is left out.
  config.has_tensor = [has_tensor = text.has_tensor](std::string_view part) {
    return part.find("visual") == std::string_view::npos && has_tensor(part);
  };
  return describe_model(config).blocks[0];
}

}  // namespace

Source with_mtp_block(const Source& source) {
  DecoderSpec spec = source.model->spec();
  const Config text = text_config(config_of(source.checkpoint()));
  const Json type = text["model_type"].or_else("");
  if (std::ranges::count(kModelTypes, type.string()) == 0) {
    throw InputError("--mtp: this version runs the MTP layers of {}, and {} is {}.",
                     list_of({kModelTypes.begin(), kModelTypes.end()}, SIZE_MAX), type.place(),
                     type.dump().substr(0, 80));
  }
  const bool is_qwen = type.string().starts_with("qwen");
  const std::string at = is_qwen ? "mtp." : spec.block_name();
  const Norms norm = norms_of(spec);
  MtpInputSpec input;
  input.embedding = spec.embedding;
  input.final_norm = *spec.final_norm;
  input.embedding_norm = norm(at + (is_qwen ? "pre_fc_norm_embedding" : "enorm"));
  input.hidden_norm = norm(at + (is_qwen ? "pre_fc_norm_hidden" : "hnorm"));
  input.projection = {at + (is_qwen ? "fc" : "eh_proj"), 2 * spec.width, spec.width};
  if (!text.has_tensor(input.projection.name + ".")) {
    throw InputError("--mtp: {} has no MTP layer, since it lacks `{}`. Leave out --mtp.",
                     source.checkpoint().place(), input.projection.name);
  }
  BlockSpec& block = spec.blocks.emplace_back(describe_block(text, is_qwen ? "mtp.layers.0." : at));
  block.add({}, std::move(input));
  std::ranges::rotate(block.sublayers, block.sublayers.end() - 1);
  Source extended = source;
  extended.model.emplace(source.weights, std::move(spec));
  return extended;
}

}  // namespace burnish
