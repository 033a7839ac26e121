#pragma once

#include "model/layers/sublayer_kind.h"

namespace burnish {

/// Linear layers with an activation between them, which map a vision tower's features to the
/// language model's width.
struct ProjectorSpec : SublayerKind {
  explicit ProjectorSpec(std::vector<LinearSpec> layers, Activation activation = {})
      : layers(std::move(layers)), activation(activation) {}

  std::vector<LinearSpec> layers;
  Activation activation;

  void outline(Outline& outline) const override;
  [[nodiscard]] SublayerCost cost(int64_t /*length*/) const override {
    return {.active_weights = weight_count(layers)};
  }
  [[nodiscard]] bool replaces_residual() const override { return true; }
};

}  // namespace burnish
