#pragma once

#include "model/layers/sublayer_kind.h"

namespace burnish {

/// The start of a multi-token prediction (MTP) layer (arXiv 2412.19437). It joins the embedding of
/// the next token with the main model's output, and projects them to a new residual stream. A
/// sample's last token has no next one, and stands in for it.
struct MtpInputSpec : SublayerKind {
  std::string embedding;
  NormSpec embedding_norm;
  NormSpec final_norm;  // The main model's.
  NormSpec hidden_norm;
  LinearSpec projection;  // Runtimes keep it dense, like a router.

  void outline(Outline& outline) const override;
  [[nodiscard]] SublayerCost cost(int64_t /*length*/) const override {
    return {.active_weights = weight_count({projection})};
  }
  [[nodiscard]] bool replaces_residual() const override { return true; }
};

}  // namespace burnish
