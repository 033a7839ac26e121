#pragma once

#include "model/sublayers/recurrent.h"

namespace burnish {

/// Qwen4's per-layer embedding (PLE). Hashes of the last few token ids select rows of a table. Each
/// residual stream gets their projection, gated by how well a key matches that stream. The sublayer
/// reads and writes all the streams, and so has no hyper-connection. Every rank runs all of it.
struct NgramEmbeddingSpec : SublayerKind {
  std::string module;               // It ends in a dot.
  std::vector<std::string> shards;  // They hold consecutive rows of the table.
  int64_t shard_rows = 0;           // The last shard may have fewer.
  int64_t rows = 0;
  int64_t longest = 0;  // There are n-grams of 2 to `longest` tokens.
  int64_t heads = 0;    // The number of rows that each n-gram selects.
  int32_t eos = 0;      // No n-gram reaches back past this token.
  LinearSpec keys;
  LinearSpec values;
  float epsilon = 0;
  ConvolutionSpec convolution;

  void outline(Outline& outline) const override;
  [[nodiscard]] SublayerCost cost(int64_t /*length*/) const override {
    return {.active_weights = weight_count({keys, values}),
            .activation_floats = 5 * keys.outputs,
            .training_floats = 12 * keys.outputs};
  }
};

}  // namespace burnish
