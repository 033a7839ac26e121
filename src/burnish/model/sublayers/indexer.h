#pragma once

// Sparse attention, in which a small indexer chooses the keys that each query attends to.

#include "model/layers/batch.h"
#include "model/layers/block_spec.h"

namespace burnish {

struct RotarySpec {
  Interval table;  // The columns of Batch::rotation that hold its RoPE table.
  RotaryShape shape;
};

/// How many keys a query attends to. ops::ChosenKeys explains `sets` and `block`.
struct KeyChoice {
  int64_t count = 0;
  int64_t sets = 1;
  int64_t block = 1;
  int64_t local_blocks = 0;  // So many blocks, up to the query's own, are always chosen.

  /// Attention is dense over the first so many tokens.
  [[nodiscard]] int64_t keys() const { return count * block; }
  [[nodiscard]] bool applies_to(const Batch& batch) const {
    return std::ranges::any_of(batch.segments, [&](const Segment& segment) {
      return segment.position + std::ssize(segment.ids) > keys();
    });
  }
};

/// An indexer has several query heads and one key head. With `head_weights`, as in DeepSeek V3.2, a
/// key's score is the weighted sum of the ReLUs of its products with the heads. Without, as in
/// MiniMax M3, each head chooses a set of its own. A block's score is that of its best key. The
/// choice has no gradient, and the indexer's layers stay dense by default, like a router.
struct IndexerSpec {
  LinearSpec queries;
  LinearSpec keys;
  std::optional<LinearSpec> head_weights;
  std::optional<NormSpec> query_norm;
  NormSpec key_norm;
  RotarySpec rotary;

  [[nodiscard]] std::vector<LinearSpec> linears() const {
    return present<LinearSpec>({keys, head_weights, queries});
  }
  /// Makes `stage` the indexer's last. It takes the outputs of `linears`, and sets
  /// SublayerState::chosen_keys.
  void finish_in(StageOutline& stage, const KeyChoice& choice, Outline& outline) const;
};

}  // namespace burnish
