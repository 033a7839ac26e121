#pragma once

#include "execution/ranks.h"
#include "model/layers/transforms.h"
#include "model/spec.h"
#include "ops/ops.h"
#include "quant/schemes/attention_scheme.h"
#include "quant/schemes/input_quantizer.h"
#include "quant/weights/compact_weight.h"

namespace burnish {

/// Some of the outputs of a list of layers.
Tensor pick(ComputeContext compute, std::span<const Tensor> outputs, const Columns& columns);
Tensor take_columns(ComputeContext compute, const Tensor& x, const Intervals& runs);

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
  std::optional<Transform> before;  // Rotations, which come outside the rounding.
  std::optional<Transform> after;
  std::optional<Share> share;
  /// The outputs that a rank wants, if it has to compute them all to round or rotate them.
  Intervals kept;
  std::shared_ptr<const CompactWeight> compact;  // Stands in for `weight`, which is then empty.
  /// On a tape, is shown what the weight multiplied and the gradient by the product. May be null.
  std::function<void(const Tensor& input, const Tensor& gradient)> listener;

  Tensor operator()(ComputeContext compute, const Tensor& x) const;
  /// What the weight multiplies.
  [[nodiscard]] Tensor take_in(ComputeContext compute, Tensor x) const;
  [[nodiscard]] Tensor multiply(ComputeContext compute, const Tensor& x,
                                const Tensor& addend) const;
};

/// What queries, keys or values pass through on their way into attention.
struct HeadPort {
  std::optional<Transform> transform;
  std::function<void(const Tensor& heads)> watch;
  std::optional<QuantParams> params;

  Tensor operator()(ComputeContext compute, Tensor heads) const {
    if (transform) heads = (*transform)(compute, heads);
    if (watch) watch(heads);
    return params ? ops::fake_quantize(compute.untaped(), heads, *params) : heads;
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
  [[nodiscard]] Tensor factors(ComputeContext compute) const;
  void set_factors(Backend& backend, const Tensor& factors);

  Tensor operator()(ComputeContext compute, const Tensor& x) const {
    return ops::normalize(compute, kind, epsilon, x, factors(compute), bias);
  }
};

/// From the last block's output to the head's input.
struct FinalLayers {
  std::optional<Norm> norm;
  std::optional<Linear> narrowing;

  Tensor operator()(ComputeContext compute, Tensor hidden) const;
};

/// Turns the last block's output into logits.
struct Head {
  FinalLayers neck;
  Linear projection;
  float cap = 0;
  Ranks* ranks = nullptr;  // If each has some of the vocabulary.

  Tensor operator()(ComputeContext compute, const Tensor& hidden) const;
};

}  // namespace burnish
