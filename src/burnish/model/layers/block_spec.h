#pragma once

// The parts that blocks are described with.

#include <optional>
#include <string>
#include <vector>

#include "quant/weights/shards.h"

namespace burnish {

template <typename T>
std::vector<T> present(std::initializer_list<std::optional<T>> candidates) {
  std::vector<T> result;
  for (const std::optional<T>& candidate : candidates) {
    if (candidate) result.push_back(*candidate);
  }
  return result;
}

struct LinearSpec {
  std::string name;
  int64_t inputs = 0;
  int64_t outputs = 0;
  bool bias = false;
  bool transposed = false;  // The dense weight is stored [in, out], as by transformers' Conv1D.
  Cut cut;                  // One rank's share.
};

inline int64_t weight_count(const std::vector<LinearSpec>& layers) {
  int64_t count = 0;
  for (const LinearSpec& layer : layers) count += layer.inputs * layer.outputs;
  return count;
}

struct NormSpec {
  std::string name;
  NormKind kind = NormKind::kRms;
  int64_t width = 0;
  float epsilon = 0;
  bool bias = false;
  bool adds_one = false;  // To its stored gain.
};

/// Some outputs of one of a list of layers: `count` runs, which are `period` apart and then fill
/// the layer's periods. So a fused layer may order its parts in any way.
struct Columns {
  size_t linear = 0;
  int64_t start = 0;
  int64_t run = 0;
  int64_t count = 1;
  int64_t period = 0;

  [[nodiscard]] int64_t width() const { return run * count; }
  /// Where some of them lie among the layer's outputs.
  [[nodiscard]] Intervals places(Interval own) const;
};

struct RotarySpec {
  Interval table;  // Its columns of Batch::rotation.
  RotaryShape shape;
};

/// DeepSeek's: keys and values, and perhaps queries, are projected from narrow normalised vectors.
struct LatentSpec {
  std::optional<LinearSpec> query_down;
  NormSpec query_norm;
  LinearSpec down;  // Gives the vector, and then an end that all the heads' keys share.
  NormSpec norm;
};

/// What a query attends to.
enum class Scope {
  kEarlier,  // The tokens up to itself.
  kImage,    // In a tower: all of its image,
  kWindow,   // or its window of that.
  kAcross,   // The images of its sequence, which give the keys and values.
};

struct AttentionSpec {
  std::vector<LinearSpec> projections;  // If it is latent: that of the queries, and of the rest.
  Columns queries;
  Columns keys;
  Columns values;
  LinearSpec output;
  AttentionShape shape;
  std::optional<RotarySpec> rotary;
  std::optional<NormSpec> query_norm;  // Of each head or of all together, before rotation.
  std::optional<NormSpec> key_norm;
  std::optional<Columns> gates;  // Their sigmoids multiply the result.
  float clip = 0;                // Unless 0, limits queries, keys and values.
  bool sinks = false;
  std::optional<LatentSpec> latent;
  std::optional<std::array<Interval, 2>> own_heads;
  Scope scope = Scope::kEarlier;
  bool opens_images = false;  // The tokens of an image also see its later ones.

  [[nodiscard]] AttentionShape own_shape() const {
    AttentionShape own = shape;
    own.heads = heads()[0].size();
    own.kv_heads = heads()[1].size();
    return own;
  }

  /// Those of queries, and of keys, that one rank has.
  [[nodiscard]] std::array<Interval, 2> heads() const {
    return own_heads.value_or(std::array<Interval, 2>{{{0, shape.heads}, {0, shape.kv_heads}}});
  }
  /// The module that holds the projections.
  [[nodiscard]] std::string name() const { return output.name.substr(0, output.name.rfind('.')); }
};

/// Gated DeltaNet, which keeps a state of fixed size instead of keys and values.
struct DeltaNetSpec {
  std::vector<LinearSpec> projections;
  Columns queries;
  Columns keys;
  Columns values;
  Columns gates;
  std::vector<LinearSpec> controls;  // Of the same input.
  Columns strengths;
  Columns decays;
  LinearSpec output;
  DeltaShape shape;
  NormSpec norm;       // Of each head's result.
  int64_t taps = 0;    // Of the convolution over queries, keys and values.
  Intervals channels;  // Those of its weight that are used, and the same for the value heads.
  Interval heads;

  [[nodiscard]] std::string name() const { return output.name.substr(0, output.name.rfind('.')); }
};

/// output(activation(gate) * up_activation(up))
struct MlpSpec {
  std::vector<LinearSpec> projections;
  Columns gate;
  std::optional<Columns> up;
  LinearSpec output;
  Activation activation;
  Activation up_activation = Activation::kIdentity;
};

/// A chain of layers with an activation between them, from a tower's width to the text's.
struct ProjectorSpec {
  std::vector<LinearSpec> layers;
  Activation activation;
};

/// How each token chooses experts, and what their outputs are multiplied by.
struct RoutingRule {
  int64_t chosen = 0;
  bool normalizes = false;  // The chosen scores, to a sum of one.
  float factor = 1;
  bool sigmoid = false;  // Gives the scores, instead of a softmax.
  /// The choice is among the best groups, each judged by the sum of its best `judges`.
  int64_t groups = 1;
  int64_t chosen_groups = 1;
  int64_t judges = 1;
};

struct ExpertsSpec {
  std::string name;  // Such as "model.layers.0.mlp.experts".
  LinearSpec router;
  RoutingRule rule;
  std::string choice_bias;  // A tensor that is added to the scores for the choice alone, if any.
  std::optional<LinearSpec> shared_gate;  // Its sigmoid multiplies the block's own MLP.
  std::vector<MlpSpec> experts;
  int64_t first = 0;  // The number of the first of those, since a rank has only some.
};

/// What surrounds one half of a block.
struct Wrapping {
  std::optional<NormSpec> before;
  std::optional<NormSpec> after;   // Of the half's output.
  std::optional<NormSpec> joined;  // Of the residual stream, once that has been added.
  std::string gate;                // A tensor whose tanh multiplies the output, if any.
};

/// Linear layers that read one input, and that a runtime fuses.
struct StageSpec {
  enum Role { kPlain, kRouter, kExpert };

  std::vector<LinearSpec> linears;
  /// The first stage with the same input, if experts are given every token.
  size_t input = 0;
  std::optional<NormSpec> norm;  // That gives the input, in the first such stage.
  bool reads_stream = false;     // The input is the residual stream, after any norm.
  bool writes_stream = false;    // The output is added to it.
  Role role = kPlain;
};

/// Where each column of an input can be divided by a factor, changing nothing else.
struct Fold {
  std::vector<size_t> stages;      // All that read that input.
  std::string source;              // The first one's norm, or a linear layer of the stage before.
  std::optional<Columns> outputs;  // Of that layer.
  /// If so many heads of `head_dim` columns come from the same outputs, and need the same factors.
  int64_t sharing = 1;
  int64_t head_dim = 1;
  /// Whether the one stage that reads a norm is followed by the last of its half.
  bool leads_half = false;

  /// For each column, its index among `outputs`.
  [[nodiscard]] std::vector<int32_t> ties() const;
};

/// Two halves. The first has attention or a DeltaNet; the second an MLP, experts, or both.
struct BlockSpec {
  Wrapping mixing;
  std::optional<AttentionSpec> attention;
  std::optional<DeltaNetSpec> delta_net;
  Wrapping feeding;
  std::optional<MlpSpec> mlp;
  std::optional<ExpertsSpec> experts;
  /// Both halves read the block's input. With no norm of its own, the second uses the first's.
  bool parallel = false;
  /// In place of both halves, after the second's norm. Its output replaces the residual stream.
  std::optional<ProjectorSpec> projector;
  /// Which of its images' extras is added to their rows of the output, if any.
  std::optional<size_t> adds_extra;

  /// Whether it attends to images, and so leaves a sequence without any as it is.
  [[nodiscard]] bool crosses() const { return attention && attention->scope == Scope::kAcross; }

  /// In order: one for each Stage.
  [[nodiscard]] std::vector<StageSpec> stages() const;
  [[nodiscard]] std::vector<LinearSpec> linears() const;
  [[nodiscard]] std::vector<NormSpec> norms() const;
  /// Those of no linear layer or norm.
  [[nodiscard]] std::vector<TensorInfo> other_tensors() const;
  /// In order. Not every stage has one.
  [[nodiscard]] std::vector<Fold> folds() const;
};

}  // namespace burnish
