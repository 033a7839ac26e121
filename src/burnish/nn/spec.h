#pragma once

// A model as data: what a family makes of a config, and all that the rest of the library knows
// about an architecture. Names are full module names, as transformers gives them once loaded.

#include <optional>
#include <string>
#include <vector>

#include "backend/backend.h"
#include "nn/rope.h"

namespace burnish {

struct LinearSpec {
  std::string name;
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool bias = false;
  bool transposed = false;  // The dense weight is stored [in, out], as by transformers' Conv1D.
};

inline int64_t weight_count(const std::vector<LinearSpec>& layers) {
  int64_t count = 0;
  for (const LinearSpec& layer : layers) count += layer.inputs * layer.outputs;
  return count;
}

struct NormSpec {
  std::string name;
  NormKind kind = NormKind::kRms;  // A layer norm also has a bias.
  int64_t width = 0;
  float epsilon = 0;
};

struct AttentionSpec {
  NormSpec norm;
  std::vector<LinearSpec> projections;  // q, k and v, or one that gives them side by side.
  LinearSpec output;
  AttentionShape shape;
  std::optional<NormSpec> query_norm;  // Of each head, before rotation.
  std::optional<NormSpec> key_norm;

  /// The module that holds the projections.
  [[nodiscard]] std::string name() const { return output.name.substr(0, output.name.rfind('.')); }
};

struct MlpSpec {
  NormSpec norm;
  std::vector<LinearSpec> projections;  // Gate and up, or up alone. The first is activated.
  LinearSpec output;
  Activation activation = Activation::kSilu;
};

/// Where each column of a stage's input can be divided by a factor, changing nothing else.
struct Fold {
  size_t stage = 0;
  std::string source;            // The stage's norm, or a linear layer of the stage before.
  std::optional<size_t> linear;  // That layer's index. Its last rows give the columns.
  /// If several columns come from one row, and so need the same factor: each column's row among
  /// those last ones.
  std::vector<int32_t> rows;
};

struct BlockSpec {
  AttentionSpec attention;
  MlpSpec mlp;

  /// The linear layers in order, grouped by the input that they read: one group for each Stage.
  [[nodiscard]] std::vector<std::vector<LinearSpec>> stages() const;
  [[nodiscard]] std::vector<LinearSpec> linears() const;
  [[nodiscard]] std::vector<NormSpec> norms() const;
  /// In order. Not every stage has one.
  [[nodiscard]] std::vector<Fold> folds() const;
};

struct DecoderSpec {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t context = 0;  // The longest sequence that the model was made for.

  std::string base_prefix;   // Such as "model.". A checkpoint may leave it out of its names.
  std::string block_prefix;  // Such as "model.layers.", which the block's number follows.

  std::string attention_class;  // As transformers names it.
  std::string embedding;
  std::optional<std::string> position_embedding;  // Makes `context` a hard limit.
  std::optional<Rope> rope;
  std::vector<BlockSpec> blocks;
  NormSpec final_norm;
  LinearSpec head;
  bool tied = false;  // The head may be absent, and then uses the embedding's weight.

  /// Those of all the blocks. The head is not among them.
  [[nodiscard]] std::vector<LinearSpec> linears() const;
};

}  // namespace burnish
