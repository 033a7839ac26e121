#include "io/mistral_files.h"

#include <algorithm>

#include "io/model_files.h"
#include "io/row_readers.h"
#include "io/unsupported.h"

namespace burnish {
namespace {

using Renamings = std::initializer_list<std::pair<std::string_view, std::string_view>>;

// Removes the first matching prefix from `rest` and appends its new spelling to `name`. Returns
// false if no prefix matches.
bool move_prefix(std::string_view& rest, std::string& name, Renamings prefixes) {
  for (const auto& [old_prefix, new_prefix] : prefixes) {
    if (!rest.starts_with(old_prefix)) continue;
    rest.remove_prefix(old_prefix.size());
    name += new_prefix;
    return true;
  }
  return false;
}

bool move_index(std::string_view& rest, std::string& name) {
  const size_t end = rest.find_first_not_of("0123456789");
  if (end == 0 || end == std::string_view::npos || rest[end] != '.') return false;
  const std::string_view index = rest.substr(0, end + 1);
  return move_prefix(rest, name, {{index, index}});
}

bool move_block_part(std::string_view& rest, std::string& name, bool in_tower) {
  if (move_prefix(rest, name, {{"attention.", in_tower ? "attention." : "self_attn."}})) {
    return move_prefix(
        rest, name,
        {{"wq.", "q_proj."}, {"wk.", "k_proj."}, {"wv.", "v_proj."}, {"wo.", "o_proj."}});
  }
  if (move_prefix(rest, name, {{"feed_forward.experts.", "block_sparse_moe.experts."}})) {
    return move_index(rest, name) &&
           move_prefix(rest, name, {{"w1.", "w1."}, {"w2.", "w2."}, {"w3.", "w3."}});
  }
  if (move_prefix(rest, name,
                  {{"feed_forward.gate.", "block_sparse_moe.gate."},
                   {"attention_norm.", in_tower ? "attention_norm." : "input_layernorm."},
                   {"ffn_norm.", in_tower ? "ffn_norm." : "post_attention_layernorm."}})) {
    return true;
  }
  return move_prefix(rest, name, {{"feed_forward.", in_tower ? "feed_forward." : "mlp."}}) &&
         move_prefix(rest, name,
                     {{"w1.", "gate_proj."}, {"w2.", "down_proj."}, {"w3.", "up_proj."}});
}

bool move_tower_module(std::string_view& rest, std::string& name) {
  if (move_prefix(rest, name,
                  {{"vision_encoder.transformer.layers.", "vision_tower.transformer.layers."}}))
    return move_index(rest, name) && move_block_part(rest, name, /*in_tower=*/true);
  return move_prefix(
      rest, name,
      {{"vision_encoder.patch_conv.", "vision_tower.patch_conv."},
       {"vision_encoder.ln_pre.", "vision_tower.ln_pre."},
       {"vision_language_adapter.w_in.", "multi_modal_projector.linear_1."},
       {"vision_language_adapter.w_out.", "multi_modal_projector.linear_2."},
       {"patch_merger.merging_layer.", "multi_modal_projector.patch_merger.merging_layer."},
       {"pre_mm_projector_norm.", "multi_modal_projector.norm."}});
}

bool move_text_module(std::string_view& rest, std::string& name) {
  if (move_prefix(rest, name, {{"layers.", "model.layers."}}))
    return move_index(rest, name) && move_block_part(rest, name, /*in_tower=*/false);
  return move_prefix(rest, name,
                     {{"tok_embeddings.", "model.embed_tokens."},
                      {"norm.", "model.norm."},
                      {"output.", "lm_head."}});
}

// Scales keep Mistral's names, which the FP8 reader understands.
std::optional<std::string> hugging_face_name(std::string_view rest, bool has_tower) {
  const bool in_tower =
      has_tower && matches_any({"vision_*", "patch_merger.*", "pre_mm_*"}, std::string(rest));
  std::string name = has_tower && !in_tower ? "language_model." : "";
  if (!(in_tower ? move_tower_module(rest, name) : move_text_module(rest, name)))
    return std::nullopt;
  const bool known = rest == "weight" || rest == "qscale_weight" || rest == "qscale_act" ||
                     (rest == "bias" && name.starts_with("multi_modal_projector.linear_"));
  return known ? std::optional(name.append(rest)) : std::nullopt;
}

// Returns a reader that permutes rows for RoPE: Mistral pairs adjacent rows of a head, and
// transformers pairs rows i and i + head_dim / 2. Returns null for a tensor that keeps its order.
Checkpoint::Reader rope_permutation(const Checkpoint& stored, const TensorInfo& tensor,
                                    const Json& config) {
  const bool in_tower = tensor.name.starts_with("vision_encoder.");
  const Json part = in_tower ? config["vision_config"] : config["text_config"].or_else(config);
  const bool has_blocks = !config["quantization_config"]["weight_block_size"].is_null();
  const bool has_row_scales = !has_blocks && element_count(tensor.shape) > 1;
  if (!matches_any({"*.w[qk].weight"}, tensor.name) &&
      !(has_row_scales && matches_any({"*.w[qk].qscale_weight"}, tensor.name))) {
    return nullptr;
  }
  const int64_t size = part["head_dim"].integer(1, 1 << 24);
  if (tensor.shape.empty() || tensor.bytes() == 0 || size % 2 != 0 || tensor.shape[0] % size != 0) {
    throw InputError(
        "{} has shape {}, which does not split into heads of {} rows for RoPE, whose head size "
        "must be even. Check that {} belongs to these weights.",
        stored.place_of(tensor.name), to_string(tensor.shape), size, kMistralConfigFile);
  }
  return gathering_rows(tensor, [size](int64_t row) {
    const int64_t within = row % size;
    return row - within + 2 * (within % (size / 2)) + within / (size / 2);
  });
}

}  // namespace

bool has_only_mistral_config(const fs::path& folder) {
  std::error_code absent;
  if (!fs::exists(folder / kMistralConfigFile, absent) || fs::exists(folder / kIndexFile, absent))
    return false;
  return std::ranges::none_of(list_weight_files(folder),
                              [](const std::string& name) { return name.starts_with("model"); });
}

bool is_mistral_folder(const fs::path& folder) {
  return has_only_mistral_config(folder) &&
         (fs::exists(folder / kMistralIndexFile) || !mistral_weight_files(folder).empty());
}

std::set<std::string> mistral_weight_files(const fs::path& folder) {
  std::set<std::string> files;
  if (fs::exists(folder / kMistralIndexFile)) {
    for (const auto& entry : read_index(folder / kMistralIndexFile).files)
      files.insert(entry.second);
    return files;
  }
  files = list_weight_files(folder);
  std::erase_if(files, [](const std::string& name) { return !name.starts_with("consolidated"); });
  return files;
}

Checkpoint::Rearrangement mistral_to_hugging_face(const Checkpoint& stored, const Json& config) {
  Checkpoint::Rearrangement result;
  for (const TensorInfo& tensor : stored.tensors()) {
    result.hidden.insert(tensor.name);
    // vLLM uses these scales only if it is asked for an FP8 KV cache.
    if (tensor.name.ends_with("_fake_quantizer.qscale_act")) continue;
    const auto name = hugging_face_name(tensor.name, config.contains("vision_config"));
    if (!name) {
      throw UnsupportedFormat(
          "{} is unsupported by this version, which knows no Hugging Face name for it.",
          stored.place_of(tensor.name));
    }
    result.views.push_back({{*name, tensor.dtype, tensor.shape},
                            tensor.name,
                            rope_permutation(stored, tensor, config)});
  }
  return result;
}

std::map<std::string, Json> mistral_side_configs(const fs::path& folder) try {
  std::map<std::string, Json> configs;
  // transformers converts tekken.json as it loads it, but takes no special tokens from there.
  if (fs::exists(folder / "tekken.json") && !fs::exists(folder / "tokenizer.json")) {
    configs["tokenizer_config.json"] = Json::object({{"tokenizer_class", "TokenizersBackend"},
                                                     {"bos_token", "<s>"},
                                                     {"eos_token", "</s>"},
                                                     {"unk_token", "<unk>"},
                                                     {"pad_token", "<pad>"},
                                                     {"add_bos_token", true},
                                                     // The converted regex is already correct.
                                                     {"fix_mistral_regex", false}});
  }
  const Json tower = read_config(folder / kMistralConfigFile)["vision_encoder"];
  if (!tower.is_empty() && !fs::exists(folder / "processor_config.json") &&
      !fs::exists(folder / "preprocessor_config.json")) {
    const Json patch = tower["patch_size"];
    const Json longest = tower["max_image_size"].or_else(tower["image_size"]);
    configs["preprocessor_config.json"] =
        Json::object({{"image_processor_type", "PixtralImageProcessor"},
                      {"processor_class", "PixtralProcessor"},
                      {"patch_size", Json::object({{"height", patch}, {"width", patch}})},
                      {"size", Json::object({{"longest_edge", longest}})}});
    configs["processor_config.json"] =
        Json::object({{"processor_class", "PixtralProcessor"},
                      {"patch_size", patch},
                      {"spatial_merge_size", tower["spatial_merge_size"].or_else(1)}});
  }
  std::erase_if(configs, [&](const auto& entry) { return fs::exists(folder / entry.first); });
  return configs;
} catch (const InputError&) {
  return {};  // Opening the checkpoint reports a params.json that cannot be read.
}

}  // namespace burnish
