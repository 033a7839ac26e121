#pragma once

// A model as data: what a family makes of a config, and all that the rest of the library knows
// about an architecture. Names are full module names, as transformers gives them once loaded.

#include "model/layers/rope.h"
#include "model/layers/tower.h"

namespace burnish {

/// Gemma's per-layer embeddings. Each block reads its own part of a second embedding, and of a
/// projection of the first.
struct PerLayerEmbedding {
  std::string table;
  int64_t vocabulary = 0;
  LinearSpec projection;
  NormSpec norm;  // Normalises each block's part of the projection.
};

struct DecoderSpec {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t streams = 1;  // With hyper-connections, each token has several residual streams.
  int64_t context = 0;  // The longest sequence that the model was made for.

  std::string base_prefix;      // Such as "model.". A checkpoint may leave it out of its names.
  std::string block_prefix;     // Such as "model.layers.", which the block's number follows.
  std::string attention_class;  // The name of the attention class in transformers.

  std::string embedding;
  int64_t extra_embeddings = 0;  // Rows for tokens past the vocabulary, which are never predicted.
  float embedding_scale = 1;
  std::optional<LinearSpec> widening;             // Projects a narrower embedding up to `width`.
  std::optional<std::string> position_embedding;  // Makes `context` a hard limit.
  int64_t first_position = 0;                     // The position embedding's row for position 0.
  std::optional<NormSpec> embedding_norm;
  std::optional<PerLayerEmbedding> per_layer_embedding;
  std::vector<std::pair<std::string, Shape>> ngram_tables;  // Embeddings that blocks read.
  std::vector<Rope> ropes;  // Their tables are concatenated in Batch::rotation.

  std::vector<BlockSpec> blocks;
  int64_t mtp_blocks = 0;        // MTP layers that may follow the blocks, and are not run.
  std::string expert_count_key;  // The config's key for the number of experts.

  std::shared_ptr<const HyperConnection> final_mixer;  // Merges the streams, if there are several.
  std::optional<NormSpec> final_norm;
  std::optional<LinearSpec> narrowing;
  LinearSpec head;
  /// Without a head there are no logits, and `head` only gives the name and shape that it would
  /// have.
  bool has_head = true;
  /// A class that has no language model head, such as "Qwen3ForSequenceClassification". It is empty
  /// if the config describes a language model, whether or not the checkpoint has its head.
  std::string task_class;
  bool tied = false;      // The head may be absent, and then uses the embedding's weight.
  float logit_cap = 0;    // The soft cap on the logits, or 0 for none.
  float logit_scale = 1;  // Multiplies the logits before they are capped.

  std::shared_ptr<const Tower> tower;  // May be null.

  /// A tower's blocks are numbered after the language model's.
  [[nodiscard]] int64_t all_block_count() const {
    return std::ssize(blocks) + (tower ? std::ssize(tower->blocks) : 0);
  }
  [[nodiscard]] bool in_tower(int64_t index) const { return index >= std::ssize(blocks); }
  [[nodiscard]] const BlockSpec& block(int64_t index) const {
    return in_tower(index) ? tower->blocks[index - blocks.size()] : blocks[index];
  }

  /// Returns a prefix such as "model.layers.3.", by default for the block after the last one.
  [[nodiscard]] std::string block_name() const { return block_name(std::ssize(blocks)); }
  [[nodiscard]] std::string block_name(int64_t index) const {
    return block_prefix + std::to_string(index) + ".";
  }

  [[nodiscard]] int64_t residual_width() const { return streams * width; }
  [[nodiscard]] int64_t rotation_width() const;
  /// Lists the tensors that any block receives from an earlier one.
  [[nodiscard]] NamedWidths shared_tensors() const;
  /// Returns the block with the most weights.
  [[nodiscard]] const BlockSpec& largest_block() const;
  /// Lists the linear layers of all the language model's blocks.
  [[nodiscard]] std::vector<LinearSpec> linears() const;
  /// These list the layers and tensors that are in no block's Outline, except the head.
  [[nodiscard]] std::vector<std::string> embeddings() const;
  [[nodiscard]] std::vector<LinearSpec> outer_linears() const;
  [[nodiscard]] std::vector<NormSpec> outer_norms() const;
  [[nodiscard]] std::vector<TensorInfo> outer_tensors() const {
    return final_mixer ? final_mixer->tensors() : std::vector<TensorInfo>();
  }
};

}  // namespace burnish
