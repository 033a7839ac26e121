#pragma once

#include "formats/attention_scheme.h"
#include "formats/compact_weight.h"
#include "formats/input_quantizer.h"
#include "nn/spec.h"
#include "nn/turns.h"
#include "ops/ops.h"
#include "ranks/ranks.h"

namespace burnish {

/// Some of the outputs of a list of layers.
Tensor pick(Engine engine, std::span<const Tensor> outputs, const Columns& columns);
Tensor take_columns(Engine engine, const Tensor& x, const Intervals& runs);

/// A linear layer, or one rank's part of it. Its weight may be replaced. How that is stored is no
/// concern of the block, and the kernel that multiplies it knows nothing of ranks.
struct Linear {
  /// Some of the inputs. The ranks' products are summed, and then the bias is added once.
  struct Share {
    Ranks* ranks;
    Interval given;
    Interval held;  // By the weight.
  };

  std::string name;
  Weight weight;
  Tensor bias;  // May be undefined.
  std::optional<InputQuantizer> inputs;
  std::optional<InputQuantizer> outputs;
  std::optional<Turn> before;  // Rotations, which come outside the rounding.
  std::optional<Turn> after;
  std::optional<Share> share;
  /// The outputs that a rank wants, if it has to compute them all to round or rotate them.
  Intervals kept;
  std::shared_ptr<const CompactWeight> compact;  // Stands in for `weight`, which is then empty.
  /// On a tape, is shown what the weight multiplied and the gradient by the product. May be null.
  std::function<void(const Tensor& input, const Tensor& gradient)> listener;

  Tensor operator()(Engine engine, const Tensor& x) const;
  /// What the weight multiplies.
  [[nodiscard]] Tensor take_in(Engine engine, Tensor x) const;
  [[nodiscard]] Tensor multiply(Engine engine, const Tensor& x, const Tensor& addend) const;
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
  std::string name;
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  bool adds_one = false;
  Tensor gain;  // As it is stored.
  Tensor bias;  // May be undefined.

  /// What it multiplies by.
  [[nodiscard]] Tensor factors(Engine engine) const;
  void set_factors(Backend& backend, const Tensor& factors);

  Tensor operator()(Engine engine, const Tensor& x) const {
    return ops::normalize(engine, kind, epsilon, x, factors(engine), bias);
  }
};

/// From the last block's output to the head's input.
struct Neck {
  std::optional<Norm> norm;
  std::optional<Linear> narrowing;

  Tensor operator()(Engine engine, Tensor hidden) const;
};

/// Turns the last block's output into logits.
struct Head {
  Neck neck;
  Linear projection;
  float cap = 0;
  Ranks* ranks = nullptr;  // If each has some of the vocabulary.

  Tensor operator()(Engine engine, const Tensor& hidden) const;
};

}  // namespace burnish
