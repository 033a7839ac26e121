#pragma once

#include "algorithms/stats/hessian.h"

namespace burnish {

/// The Fisher information of a layer's outputs: the second moment G of their gradients, for tokens
/// sampled from the model's own predictions. A change E to the weight then costs about trace(G E H
/// E^T) in KL divergence (arXiv 2505.22988). Only G's diagonal blocks are kept.
struct Fisher {
  /// Returns the size of each diagonal block for a layer with `outputs` output channels.
  static int64_t panel_rows(int64_t outputs) {
    return round_up(ceil_div(outputs, ceil_div(outputs, 1024)), 64);
  }

  /// The diagonal blocks, in row order. Empty if no gradients were collected.
  std::vector<Hessian> panels;
};

}  // namespace burnish
