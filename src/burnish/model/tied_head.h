#pragma once

// How an output stores a head that the source's config ties to the embedding.

#include "model/layer_index.h"

namespace burnish {

/// A source's token embedding. Null if it has none, or none that its names show.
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
  bool untied = false;  // The output's config has to say so.
};
/// Settles it so that every runtime uses the head that Burnish does, and notes each change.
Tying settle_tying(const Source& source, const LayerIndex& layer_index, Log& log);

/// The config with `tie_word_embeddings` at each level that a runtime reads it from.
Json with_tying(const Json& config, const Source& source, bool untied);

}  // namespace burnish
