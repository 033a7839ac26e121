#pragma once

#include "formats/input_quantizer.h"
#include "nn/spec.h"
#include "ops/ops.h"

namespace burnish {

/// A linear layer. Its weight may be replaced, and how that is stored is no concern of the block.
struct Linear {
  std::string name;
  Weight weight;
  Tensor bias;  // May be undefined.
  std::optional<InputQuantizer> inputs;

  Tensor operator()(Backend& backend, const Tensor& x) const {
    return ops::linear(backend, inputs ? (*inputs)(backend, x) : x, weight, bias);
  }
};

struct Norm {
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  Tensor gain;
  Tensor bias;  // May be undefined.

  Tensor operator()(Backend& backend, const Tensor& x) const {
    return ops::normalize(backend, kind, epsilon, x, gain, bias);
  }
};

/// Turns the last block's output into logits.
struct Head {
  Norm norm;
  Linear projection;

  Tensor operator()(Backend& backend, const Tensor& hidden) const {
    return projection(backend, norm(backend, hidden));
  }
};

}  // namespace burnish
