#pragma once

#include "model/spec.h"

namespace burnish {

/// Adds one block's part of Gemma's per-layer embeddings to the residual stream x, as
/// output(activation(gate(x)) * part). The part is computed from the token ids each time, because
/// all the parts together are several times as wide as x, and too large to keep between blocks.
struct PerLayerInputSpec : SublayerKind {
  LinearSpec gate;
  LinearSpec output;
  Activation activation;
  std::string token_embedding;  // The model's main embedding.
  PerLayerEmbedding embedding;
  Interval part;  // The columns of the table, and the outputs of the projection.

  void outline(Outline& outline) const override;
  [[nodiscard]] SublayerCost cost(int64_t /*length*/) const override {
    return {.active_weights = 3 * weight_count({gate}),
            .activation_floats = 2 * embedding.projection.outputs + 4 * gate.inputs,
            .training_floats = embedding.projection.outputs + 8 * part.size()};
  }
};

}  // namespace burnish
