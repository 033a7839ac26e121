#pragma once

#include "burnish/compress.h"
#include "execution/context.h"
#include "model/model.h"

namespace burnish {

/// Compares two models that have no language model head by their embeddings and their scores, and
/// warns if they are far apart. Both must have the same task head.
OutputSimilarity compare_outputs(Context& context, const Model& model, const Model& reference,
                                 std::span<const Sample> samples);

}  // namespace burnish
