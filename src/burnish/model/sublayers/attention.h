#pragma once

#include "model/sublayers/indexer.h"

namespace burnish {

/// DeepSeek's multi-head latent attention (MLA). Keys and values, and optionally queries, are
/// projected from narrow normalised vectors.
struct MlaSpec {
  std::optional<LinearSpec> query_down;
  NormSpec query_norm;
  LinearSpec down;  // Outputs the latent vector, and then the RoPE part that all keys share.
  NormSpec norm;
};

/// The tokens that a query attends to.
enum class Scope {
  kCausal,  // The tokens up to and including itself.
  kImage,   // In a vision tower, all the patches of its image.
  kWindow,  // In a vision tower, the patches of its window.
};

/// Llama 4's temperature tuning, which multiplies the query at position p by
/// 1 + beta * log(1 + floor((p + offset) / period)).
struct QueryScaling {
  float beta = 0;
  int64_t period = 1;
  int64_t offset = 0;
};

/// Self-attention.
struct AttentionSpec : SublayerKind {
  /// With MLA there are two projections: one for queries, and one for keys and values.
  std::vector<LinearSpec> projections;
  Columns queries;
  Columns keys;
  Columns values;
  LinearSpec output;
  AttentionShape shape;
  std::optional<RotarySpec> rotary;
  /// These norms precede RoPE. By its width, each covers one head or all the heads together.
  std::optional<NormSpec> query_norm;
  std::optional<NormSpec> key_norm;
  std::optional<NormSpec> value_norm;  // It has no weights.
  float value_scale = 1;
  QueryScaling query_scaling;
  /// Gates multiply the result of attention, after `gate_activation`. They are some outputs of the
  /// projections, or come from a layer of their own, which may give just one for each head.
  std::optional<Columns> gates;
  std::optional<LinearSpec> gate_layer;
  Activation gate_activation = Activation::kSigmoid;
  float clip = 0;     // Unless it is 0, queries, keys and values are clamped to +-clip.
  std::string sinks;  // The name of the tensor of attention sinks, if there is one.
  int64_t chunk = 0;  // Unless it is 0, a query attends only within its chunk of so many tokens.
  std::optional<MlaSpec> mla;
  Scope scope = Scope::kCausal;
  bool bidirectional_images = false;  // An image's tokens also attend to its later tokens.
  /// The earlier attention whose keys and values this one uses. It then projects only queries.
  std::string kv_source;
  bool sends_kv = false;  // Whether this is the `kv_source` of a later attention.
  /// Makes attention sparse. Without an `indexer`, it uses the keys that the last one has chosen.
  std::optional<KeyChoice> choice;
  std::optional<IndexerSpec> indexer;
  bool sends_choice = false;

  [[nodiscard]] std::string name() const { return parent_module(output); }
  /// Returns this rank's query heads and KV heads.
  [[nodiscard]] std::array<Interval, 2> heads() const {
    return own_heads_.value_or(std::array<Interval, 2>{{{0, shape.heads}, {0, shape.kv_heads}}});
  }
  /// Returns `shape` with this rank's head counts.
  [[nodiscard]] AttentionShape own_shape() const;

  void outline(Outline& outline) const override;
  [[nodiscard]] SublayerCost cost(int64_t length) const override;
  [[nodiscard]] bool can_shard(int64_t rank_count) const override;
  [[nodiscard]] std::shared_ptr<SublayerKind> shard(const Ranks& ranks) const override;
  void add_vllm_splits(TensorParallelLayout& layout) const override;
  [[nodiscard]] NamedWidths received() const override;
  [[nodiscard]] const char* layer_type() const override {
    if (chunk > 0) return "chunked_attention";
    return shape.window > 0 ? "sliding_attention" : "full_attention";
  }

 protected:
  /// Declares the output stage. The values are output `value_layer` of the stage before it.
  StageOutline& outline_output(Outline& outline, size_t value_layer) const;
  /// Reduces `copy` to this rank's heads and returns it, or null if attention is replicated.
  static std::shared_ptr<SublayerKind> keep_own_heads(std::shared_ptr<AttentionSpec> copy,
                                                      const Ranks& ranks);

 private:
  void outline_mla(Outline& outline) const;

  std::optional<std::array<Interval, 2>> own_heads_;
};

}  // namespace burnish
