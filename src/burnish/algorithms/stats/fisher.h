#pragma once

#include "algorithms/stats/hessian.h"

namespace burnish {

/// How a model's predictions depend on one layer's outputs: the second moment G of the gradient by
/// them, for tokens drawn from those predictions. A change E to the weight then costs about
/// trace(G E H E^T) in KL divergence (arXiv 2505.22988). Only blocks on the diagonal are kept.
struct Fisher {
  /// The rows that share a block, of a layer with so many.
  static int64_t panel_rows(int64_t outputs) {
    return round_up(ceil_div(outputs, ceil_div(outputs, 1024)), 64);
  }

  /// From the layer's first row on. Empty if nothing is known.
  std::vector<Hessian> panels;
};

}  // namespace burnish
