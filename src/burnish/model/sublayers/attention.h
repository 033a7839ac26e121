#pragma once

#include "model/layers/block_spec.h"

namespace burnish {

struct RotarySpec {
  Interval table;  // The columns of Batch::rotation that hold its RoPE table.
  RotaryShape shape;
};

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
  std::optional<Columns> gates;  // Their sigmoids multiply the result of attention.
  float clip = 0;                // Unless it is 0, queries, keys and values are clamped to +-clip.
  bool sinks = false;
  std::optional<MlaSpec> mla;
  Scope scope = Scope::kCausal;
  bool bidirectional_images = false;  // An image's tokens also attend to its later tokens.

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
  [[nodiscard]] const char* layer_type() const override {
    return shape.window > 0 ? "sliding_attention" : "full_attention";
  }

 protected:
  /// Declares the output stage. The values are output `value_layer` of the stage before it.
  StageOutline& outline_output(Outline& outline, size_t value_layer) const;
  /// Reduces `copy` to this rank's heads and returns it, or null if attention is replicated.
  static std::shared_ptr<SublayerKind> keep_own_heads(std::shared_ptr<AttentionSpec> copy,
                                                      const Ranks& ranks);

 private:
  std::optional<std::array<Interval, 2>> own_heads_;
};

}  // namespace burnish
