#include "model/tied_head.h"

#include <algorithm>

namespace burnish {
namespace {

constexpr const char* kTieKey = "tie_word_embeddings";

// In encoder-decoder models and Zamba, the key also ties other weights, which are stored only once.
bool ties_only_the_head(const Source& source) {
  const auto is_shared = [](const auto& entry) {
    return entry.first.ends_with("shared.weight") ||
           entry.first.find(".shared_transf") != std::string::npos;
  };
  return source.model || (!source.checkpoint().config()["is_encoder_decoder"].equals(true) &&
                          std::ranges::none_of(source.weights->all(), is_shared));
}

const StoredWeight* find_head(const Source& source) {
  if (source.model)
    return source.weights->find(
        source.model->parameters().weight_name(source.model->spec().head.name));
  const StoredWeight* head = source.weights->find("lm_head.weight");
  return head != nullptr ? head : source.weights->find("language_model.lm_head.weight");
}

}  // namespace

const LinearLayer* find_embedding(const Source& source, const LayerIndex& layer_index) {
  const Json& config = source.checkpoint().config();
  const LinearLayer* longest = nullptr;
  for (const LinearLayer* layer : layer_index.layers()) {
    if (source.model && layer->name == source.model->spec().embedding) return layer;
    if (layer->role != Role::kEmbedding) continue;
    const Json vocabulary = config["text_config"]["vocab_size"].or_else(config["vocab_size"]);
    if (!vocabulary.equals(layer->weight.rows()) && !layer->name.ends_with("embed_tokens"))
      continue;
    if (longest == nullptr || layer->weight.rows() > longest->weight.rows()) longest = layer;
  }
  return longest;
}

std::optional<StoredTiedHead> find_stored_tied_head(const Source& source,
                                                    const LayerIndex& layer_index) {
  const Json& config = source.checkpoint().config();
  const bool tied = source.model
                        ? source.model->spec().tied
                        : config[kTieKey].or_else(config["text_config"][kTieKey]).equals(true);
  const StoredWeight* head = tied ? find_head(source) : nullptr;
  const LinearLayer* table = head != nullptr ? find_embedding(source, layer_index) : nullptr;
  if (table == nullptr || head == &table->weight.weight()) return std::nullopt;
  const StoredWeight& embedding = table->weight.weight();
  const bool identical =
      !head->layer && !embedding.layer && source.checkpoint().identical(head->name, embedding.name);
  if (!identical && !ties_only_the_head(source)) return std::nullopt;
  return StoredTiedHead{head, &embedding, identical};
}

Tying settle_tying(const Source& source, const LayerIndex& layer_index, Log& log) {
  if (const auto& names = source.checkpoint().head_as_embedding()) {
    log.note("The tied table is stored only as `{}`. It is written as `{}`, which vLLM needs.",
             names->head, names->embedding);
  }
  const std::optional<StoredTiedHead> tie = find_stored_tied_head(source, layer_index);
  if (!tie) return {};
  if (!tie->identical) {
    log.warn(
        "The config ties `{}` to `{}`, but they differ. Both are kept, and the output's config "
        "unties them, so that every runtime uses the stored head.",
        tie->head->name, tie->embedding->name);
    return {.untied = true};
  }
  // Without a family, nothing shows that the model's class would tie them again.
  if (!source.model) return {};
  log.note("`{}` repeats `{}`, to which it is tied; it is written once.", tie->head->name,
           tie->embedding->name);
  return {.duplicate = tie->head};
}

Json with_tying(const Json& config, const Source& source, bool untied) {
  const Json text = config["text_config"];
  if (!untied) {
    // Most multimodal classes read only the outer key.
    const bool tied = source.model && source.model->spec().tied;
    return tied && text[kTieKey].equals(true) ? config.with(kTieKey, true) : config;
  }
  const Json result = config.with(kTieKey, false);
  return text.is_object() ? result.with("text_config", text.with(kTieKey, false)) : result;
}

}  // namespace burnish
