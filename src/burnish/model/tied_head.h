#pragma once

// How an output stores a head that the source's config ties to the embedding.

#include "model/layer_index.h"

namespace burnish {

/// Returns the source's token embedding, or null if none can be identified.
const LinearLayer* find_embedding(const Source& source, const LayerIndex& layer_index);

/// A head that has a tensor of its own, although the config ties it to the embedding.
struct StoredTiedHead {
  const StoredWeight* head;
  const StoredWeight* embedding;
  bool identical;
};
std::optional<StoredTiedHead> find_stored_tied_head(const Source& source,
                                                    const LayerIndex& layer_index);

struct Tying {
  /// A second copy of the embedding, which the output leaves out. May be null.
  const StoredWeight* duplicate = nullptr;
  bool untied = false;  // Whether the output's config must set `tie_word_embeddings` to false.
};
/// Decides how to store the head so that every runtime uses the one that Burnish does. It logs each
/// change.
Tying settle_tying(const Source& source, const LayerIndex& layer_index, Log& log);

/// Returns the config with `tie_word_embeddings` at each level that a runtime reads it from.
Json with_tying(const Json& config, const Source& source, bool untied);

}  // namespace burnish
