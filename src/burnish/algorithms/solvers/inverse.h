#pragma once

#include <vector>

#include "backend/backend.h"

namespace burnish {

/// That of a small lower triangle, with zeros above the diagonal. It is found on the host.
Tensor invert_triangle(Backend& backend, const Tensor& lower);

/// Multiplies by the inverse of L L^T without forming it.
class Inverse {
 public:
  Inverse(Backend& backend, Tensor lower);

  /// x (L L^T)^-1, in place.
  void apply(Backend& backend, const Tensor& x) const;

 private:
  Tensor lower_;
  std::vector<Tensor> corners_;  // The inverses of the blocks on its diagonal.
};

}  // namespace burnish
