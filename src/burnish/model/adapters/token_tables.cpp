#include "model/adapters/token_tables.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "quant/formats/format.h"
#include "quant/names/spelling.h"

namespace burnish {
namespace {

constexpr const char* kTextSection = "text_config";

// A vision-language model may have a setting at the top level, in `text_config`, or in both.
Json with_text_setting(const Json& config, const char* key, const Json& value) {
  const Json text = config[kTextSection];
  if (!text.is_object()) return config.with(key, value);
  const Json changed = config.with(kTextSection, text.with(key, value));
  return config.contains(key) ? changed.with(key, value) : changed;
}

}  // namespace

TokenTables::TokenTables(const Checkpoint& base, const DecoderSpec* spec) : base_(base) {
  if (spec != nullptr) {
    const bool omits_prefix = base.find(spec->embedding + ".weight") == nullptr;
    const auto stored = [&](const std::string& module) {
      const bool cut = omits_prefix && module.starts_with(spec->base_prefix);
      return module.substr(cut ? spec->base_prefix.size() : 0) + ".weight";
    };
    embedding_ = base.at(stored(spec->embedding)).name;
    head_ = stored(spec->head.name);
    tied_ = spec->tied;
  } else {
    guess_from_names();
  }
  head_bias_ = without_weight(head_) + ".bias";
}

void TokenTables::guess_from_names() {
  const Json& config = base_.config();
  const Json vocabulary = config[kTextSection]["vocab_size"].or_else(config["vocab_size"]);
  for (const TensorInfo& tensor : base_.tensors()) {
    if (tensor.shape.size() != 2 || !vocabulary.equals(tensor.shape[0])) continue;
    if (tensor.name.ends_with("lm_head.weight")) {
      head_ = tensor.name;
    } else if (QuantizedLayer{without_weight(tensor.name)}.is_embedding() &&
               (embedding_.empty() || tensor.name.size() < embedding_.size())) {
      embedding_ = tensor.name;
    }
  }
  const Json tie =
      config["tie_word_embeddings"].or_else(config[kTextSection]["tie_word_embeddings"]);
  tied_ = !embedding_.empty() && tie.or_else(head_.empty()).boolean();
  if (!head_.empty()) return;
  head_ = embedding_.starts_with("language_model.") ? "language_model.lm_head.weight"
                                                    : "lm_head.weight";
  // Other kinds of model tie other modules, or have no head.
  can_untie_ =
      config.contains(kTextSection) ||
      std::ranges::any_of(config["architectures"].or_else(Json::array({})).strings(),
                          [](const std::string& name) { return name.ends_with("ForCausalLM"); });
}

std::optional<TensorInfo> TokenTables::absent_head() const {
  if (!tied_ || base_.find(head_) != nullptr) return std::nullopt;
  TensorInfo head = base_.at(embedding_);
  head.name = head_;
  return head;
}

bool TokenTables::has_token_rows(const std::string& tensor) const {
  return !embedding_.empty() && (tensor == embedding_ || tensor == head_ || tensor == head_bias_);
}

// transformers does not tie the LM head and the embedding if both are stored and they differ.
bool TokenTables::is_tied() const {
  return tied_ && (base_.find(head_) == nullptr || base_.identical(head_, embedding_));
}

int64_t TokenTables::added_tokens(const std::map<std::string, MergeSteps>& steps) const {
  if (embedding_.empty()) return 0;
  const auto growth = [&](const std::string& name) {
    const TensorInfo& before = base_.at(base_.find(name) != nullptr ? name : embedding_);
    return steps.contains(name) ? steps.at(name).result.shape[0] - before.shape[0] : 0;
  };
  for (const std::string& name : {head_, head_bias_}) {
    if ((base_.find(name) == nullptr && !steps.contains(name)) ||
        growth(name) == growth(embedding_))
      continue;
    throw InputError(
        "The adapter was trained with a resized vocabulary, but it changes the rows of `{}` by {} "
        "and those of `{}` by {}. Save the adapter with both tensors, for example with "
        "modules_to_save=[\"embed_tokens\", \"lm_head\"], or save the resized base model and give "
        "that as MODEL, with --adapter.",
        embedding_, growth(embedding_), name, growth(name));
  }
  return growth(embedding_);
}

Json TokenTables::merged_config(const std::map<std::string, MergeSteps>& steps, bool same,
                                Log& log) const {
  Json config = base_.config();
  if (const int64_t added = added_tokens(steps); added != 0) {
    const char* key = config.contains("padded_vocab_size") ? "padded_vocab_size" : "vocab_size";
    const int64_t before = config[kTextSection][key]
                               .or_else(config[key])
                               .or_else(base_.at(embedding_).shape[0])
                               .integer(0, INT32_MAX);
    config = with_text_setting(config, key, before + added);
    log.note("The adapter changes the vocabulary from {} to {}.", count_of(before, "token"),
             count_of(before + added, "token"));
  }
  if (same) return config;
  if (!can_untie_) {
    throw InputError(
        "The adapter changes `{}`, and Burnish cannot tell which other modules of {} share that "
        "weight. Merge it with peft's merge_and_unload(), and compress the result.",
        embedding_, base_.place());
  }
  log.note("The adapter makes the head differ from the embedding, so they are no longer tied.");
  return with_text_setting(config.with("tie_word_embeddings", false), "tie_word_embeddings", false);
}

}  // namespace burnish
