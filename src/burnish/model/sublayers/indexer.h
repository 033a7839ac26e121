#pragma once

// Sparse attention, in which a small indexer chooses the keys that each query attends to.

#include "model/sublayers/key_pooling.h"

namespace burnish {

/// How many keys a query attends to. ops::ChosenKeys explains `sets` and `block`.
struct KeyChoice {
  int64_t count = 0;
  int64_t sets = 1;
  int64_t block = 1;
  int64_t local_blocks = 0;  // So many blocks, up to the query's own, are always chosen.
  /// If true, only complete blocks compete, and one more index stands for an incomplete last block.
  bool adds_tail = false;

  /// Attention is dense over the first so many tokens.
  [[nodiscard]] int64_t keys() const { return count * block; }
  [[nodiscard]] int64_t indices() const { return sets * count + (adds_tail ? 1 : 0); }
  [[nodiscard]] bool applies_to(const Batch& batch) const {
    return std::ranges::any_of(batch.segments, [&](const Segment& segment) {
      return segment.position + std::ssize(segment.ids) > keys();
    });
  }
};

/// An indexer has several query heads and one key head. As in DeepSeek V3.2, a key's score is the
/// sum of the ReLUs of its products with the heads, weighted by any `head_weights`. Or, as in
/// MiniMax M3, each head chooses a set of its own. A block's score is that of its pooled key, or
/// without pooling that of its best key. The choice has no gradient, and the indexer's layers stay
/// dense by default, like a router.
struct IndexerSpec {
  /// These read the sublayer's input. If there are `head_weights`, the last layer gives them.
  std::vector<LinearSpec> projections;
  std::optional<LinearSpec> query_up;  // Reads the queries' latent. It counts as the last layer.
  Columns queries;
  Columns keys;
  std::optional<Columns> head_weights;
  bool sums_heads = true;
  std::optional<NormSpec> query_norm;
  std::optional<NormSpec> key_norm;  // It precedes any pooling.
  std::optional<RotarySpec> rotary;  // Pooled keys are rotated by their pooling.
  std::optional<KeyPoolingSpec> pooling;
  /// The pooling's gates are some outputs, or the input times a tensor that belongs to no layer.
  std::optional<Columns> gates;
  std::string gate_weight;

  [[nodiscard]] int64_t weights() const {
    return weight_count(projections) + weight_count(present({query_up}));
  }
  /// Declares the indexer's stages, which set SublayerState::chosen_keys. With `query_up`, the last
  /// of them reads the output `latent` after `latent_norm`, and leaves that in `inner_input`.
  void outline(Outline& outline, const KeyChoice& choice, const NormSpec& latent_norm = {},
               size_t latent = 0) const;
};

}  // namespace burnish
