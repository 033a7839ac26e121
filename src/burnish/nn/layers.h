#pragma once

#include "formats/attention_scheme.h"
#include "formats/input_quantizer.h"
#include "nn/spec.h"
#include "nn/turns.h"
#include "ops/ops.h"

namespace burnish {

/// A linear layer. Its weight may be replaced, and how that is stored is no concern of the block.
struct Linear {
  std::string name;
  Weight weight;
  Tensor bias;  // May be undefined.
  std::optional<InputQuantizer> inputs;
  std::optional<InputQuantizer> outputs;
  std::optional<Turn> before;  // Rotations, which come outside the rounding.
  std::optional<Turn> after;

  Tensor operator()(Engine engine, Tensor x) const {
    if (before) x = (*before)(engine, x);
    if (inputs) x = (*inputs)(engine.untaped(), x);
    engine.only_records = engine.only_records && !after;
    x = ops::linear(engine, x, weight, bias);
    if (outputs) x = (*outputs)(engine.untaped(), x);
    return after ? (*after)(engine, x) : x;
  }
};

/// What queries, keys or values pass through on their way into attention.
struct HeadPort {
  std::optional<Turn> turn;
  std::function<void(const Tensor& heads)> watch;
  std::optional<Placements> placements;

  Tensor operator()(Engine engine, Tensor heads) const {
    if (turn) heads = (*turn)(engine, heads);
    if (watch) watch(heads);
    return placements ? ops::snap(engine.untaped(), heads, *placements) : heads;
  }
};
using HeadPorts = std::array<HeadPort, kHeadKinds>;

struct Norm {
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  Tensor gain;
  Tensor bias;  // May be undefined.

  Tensor operator()(Engine engine, const Tensor& x) const {
    return ops::normalize(engine, kind, epsilon, x, gain, bias);
  }
};

/// Turns the last block's output into logits.
struct Head {
  Norm norm;
  Linear projection;

  Tensor operator()(Engine engine, const Tensor& hidden) const {
    return projection(engine, norm(engine, hidden));
  }
};

}  // namespace burnish
