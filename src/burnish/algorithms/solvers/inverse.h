#pragma once

#include <vector>

#include "backend/backend.h"

namespace burnish {

/// Returns the inverse of a small lower triangular matrix, with zeros above the diagonal. It is
/// computed on the host.
Tensor invert_triangle(Backend& backend, const Tensor& lower);

/// Multiplies by the inverse of L L^T without forming it.
class Inverse {
 public:
  Inverse(Backend& backend, Tensor lower);

  /// Replaces `x` with x (L L^T)^-1.
  void apply(Backend& backend, const Tensor& x) const;

 private:
  Tensor lower_;
  std::vector<Tensor> block_inverses_;  // The inverses of L's diagonal blocks.
};

}  // namespace burnish
