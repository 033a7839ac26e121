#include "model/families/heads.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace burnish {
namespace {

using Tensors = std::vector<TensorInfo>;

bool has_prefix(const Tensors& tensors, std::string_view prefix) {
  return std::ranges::any_of(
      tensors, [&](const TensorInfo& tensor) { return tensor.name.starts_with(prefix); });
}

bool is_language_model_class(std::string_view name) {
  return name.ends_with("ForCausalLM") || name.ends_with("LMHeadModel") ||
         name.ends_with("ForConditionalGeneration");
}

// transformers names a class after its model type: `qwen3_5_text` has Qwen3_5TextModel and
// Qwen3_5ForSequenceClassification.
bool is_task_class(std::string name, std::string model_type) {
  for (std::string* text : {&name, &model_type}) {
    *text = lower_case(*text);
    std::erase(*text, '_');
  }
  if (model_type.ends_with("text")) model_type.resize(model_type.size() - 4);
  if (!name.starts_with(model_type)) return false;
  std::string_view task = std::string_view(name).substr(model_type.size());
  if (task.starts_with("text")) task.remove_prefix(4);
  constexpr std::array<std::string_view, 5> kTasks = {
      "model", "doubleheadsmodel", "forsequenceclassification", "fortokenclassification",
      "forquestionanswering"};
  return std::ranges::count(kTasks, task) > 0 || task.starts_with("forreward") ||
         task.starts_with("forprocessreward");
}

// Returns the head's weight, if no other tensor has its shape and so could be the embedding.
const TensorInfo* find_lone_table(const Tensors& tensors) {
  const auto head = std::ranges::find_if(tensors, [](const TensorInfo& tensor) {
    return tensor.name == "lm_head.weight" || tensor.name == "language_model.lm_head.weight" ||
           tensor.name == "embed_out.weight";
  });
  if (head == tensors.end() || !is_weight_type(head->dtype)) return nullptr;
  return std::ranges::count(tensors, head->shape, &TensorInfo::shape) == 1 ? &*head : nullptr;
}

// Returns the module that nearly all of transformers' models with such blocks tie their head to.
std::string guess_embedding(const Json& config, const Tensors& tensors) {
  const Json tie =
      config["tie_word_embeddings"].or_else(config["text_config"]["tie_word_embeddings"]);
  const std::vector<std::string> classes =
      config["architectures"].or_else(Json::array({})).strings();
  // transformers 4 leaves the key out of a config where it is true.
  if (tie.equals(false) || !std::ranges::any_of(classes, is_language_model_class)) return "";
  constexpr auto kEmbeddings = std::to_array<std::pair<const char*, const char*>>({
      {"model.layers.0.", "model.embed_tokens"},
      {"model.language_model.layers.0.", "model.language_model.embed_tokens"},
      {"model.text_model.layers.0.", "model.text_model.embed_tokens"},
      {"language_model.model.layers.0.", "language_model.model.embed_tokens"},
      {"backbone.layers.0.", "backbone.embeddings"},
      {"transformer.h.0.", "transformer.wte"},
  });
  for (const auto& [block, embedding] : kEmbeddings) {
    if (has_prefix(tensors, block)) return embedding;
  }
  return "";
}

}  // namespace

std::string read_task_class(const Json& config, const Family& family) {
  std::string task_class;
  bool predicts_tokens = false;
  for (const std::string& name : config["architectures"].or_else(Json::array({})).strings()) {
    if (is_language_model_class(name) ||
        (!family.plain_class.empty() && name.ends_with(family.plain_class))) {
      predicts_tokens = true;
    } else if (is_task_class(name, config["model_type"].string())) {
      task_class = name.substr(0, 80);
    } else {
      throw Unsupported(
          "{} has {}, which is not the name of a language model, base model, classifier or reward "
          "model of this type.",
          config["architectures"].place(), name.substr(0, 80));
    }
  }
  return predicts_tokens ? "" : task_class;
}

void find_head(const Config& config, const Tensors& tensors, DecoderSpec& spec) {
  if (!spec.task_class.empty() && !has_prefix(tensors, spec.block_prefix) &&
      !has_prefix(tensors, spec.block_prefix.substr(spec.base_prefix.size()))) {
    throw Unsupported(
        "This {} does not store its blocks under `{}`, so this version cannot run it.",
        spec.task_class, spec.block_prefix);
  }
  // A head under another prefix counts, so that it is reported as misnamed and not as absent.
  const std::string leaf = spec.head.name.substr(spec.head.name.rfind('.') + 1) + ".";
  if (!spec.tied && !config.has_tensor(leaf)) spec.has_head = false;
}

void restore_tied_embedding(Checkpoint& checkpoint) try {
  const Tensors tensors = checkpoint.tensors();
  const TensorInfo* head = find_lone_table(tensors);
  if (head == nullptr) return;
  const std::optional<DecoderSpec> spec = describe_if_supported(checkpoint);
  if (spec && !spec->tied) return;
  std::string module = spec ? spec->embedding : guess_embedding(checkpoint.config(), tensors);
  if (spec && !has_prefix(tensors, spec->base_prefix)) module.erase(0, spec->base_prefix.size());
  if (!module.empty() && !has_prefix(tensors, module + "."))
    checkpoint.use_head_as_embedding(head->name, module + ".weight", /*keeps_head=*/!spec);
} catch (const InputError&) {
  return;  // The config is invalid, which is reported when the model is described.
}

}  // namespace burnish
