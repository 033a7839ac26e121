#pragma once

#include "model/sublayers/attention.h"

namespace burnish {

/// Mllama's attention from text to images, whose features give the keys and values. It has three
/// projections, and norms on queries and keys.
struct CrossAttentionSpec : AttentionSpec {
  explicit CrossAttentionSpec(AttentionSpec layers) : AttentionSpec(std::move(layers)) {}

  void outline(Outline& outline) const override;
  [[nodiscard]] std::shared_ptr<SublayerKind> shard(const Ranks& ranks) const override {
    return keep_own_heads(std::make_shared<CrossAttentionSpec>(*this), ranks);
  }
  [[nodiscard]] std::string missing_gradients() const override {
    return "cross-attention in " + name();
  }
  [[nodiscard]] bool needs_images() const override { return true; }
};

}  // namespace burnish
