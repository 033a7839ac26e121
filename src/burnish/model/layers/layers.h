#pragma once

#include "execution/ranks.h"
#include "model/layers/transforms.h"
#include "model/spec.h"
#include "ops/ops.h"
#include "quant/schemes/attention_scheme.h"
#include "quant/schemes/input_quantizer.h"
#include "quant/weights/compact_weight.h"

namespace burnish {

/// Returns the channels that `columns` selects from the outputs of a list of layers.
Tensor pick(ComputeContext compute, std::span<const Tensor> outputs, const Columns& columns);
Tensor take_columns(ComputeContext compute, const Tensor& x, const Intervals& runs);

/// A linear layer, or one rank's shard of it. Its weight may be replaced, and may have any format.
/// The kernel that multiplies the weight knows nothing of ranks.
struct Linear {
  /// A shard of a row-parallel layer. The products are all-reduced, and then the bias is added
  /// once.
  struct Share {
    Ranks* ranks;
    Interval given;  // The input channels that this rank computes.
    Interval held;   // The input channels that the weight holds, which include the `given` ones.
  };

  std::string name;
  Weight weight;
  Tensor bias;  // May be undefined.
  std::optional<InputQuantizer> inputs;
  std::optional<InputQuantizer> outputs;
  std::optional<Transform> before;  // Online rotations, which lie outside the quantizers.
  std::optional<Transform> after;
  std::optional<Share> share;
  /// The outputs that this rank keeps, if it has to compute them all to quantize or rotate them.
  Intervals kept;
  std::shared_ptr<const CompactWeight> compact;  // Replaces `weight`, which is then empty.
  /// In the backward pass, receives the weight's input and its output's gradient. It may be null.
  std::function<void(const Tensor& input, const Tensor& gradient)> listener;

  Tensor operator()(ComputeContext compute, const Tensor& x) const;
  /// Rotates and quantizes the activations, and so returns what the weight multiplies.
  [[nodiscard]] Tensor prepare_input(ComputeContext compute, Tensor x) const;
  [[nodiscard]] Tensor multiply(ComputeContext compute, const Tensor& x,
                                const Tensor& addend) const;
};

/// Rotates, observes and quantizes the queries, keys or values that enter attention.
struct QkvHook {
  std::optional<Transform> transform;
  std::function<void(const Tensor& heads)> watch;
  std::optional<QuantParams> params;

  Tensor operator()(ComputeContext compute, Tensor heads) const {
    if (transform) heads = (*transform)(compute, heads);
    if (watch) watch(heads);
    return params ? ops::fake_quantize(compute.untaped(), heads, *params) : heads;
  }
};
using QkvHooks = std::array<QkvHook, kHeadKinds>;

struct Norm {
  std::string name;
  NormKind kind = NormKind::kRms;
  float epsilon = 0;
  bool adds_one = false;
  Tensor gain;  // The stored weight, without the 1 of `adds_one`.
  Tensor bias;  // May be undefined.

  /// Returns the factors that the norm multiplies by.
  [[nodiscard]] Tensor factors(ComputeContext compute) const;
  void set_factors(Backend& backend, const Tensor& factors);

  Tensor operator()(ComputeContext compute, const Tensor& x) const {
    return ops::normalize(compute, kind, epsilon, x, factors(compute), bias);
  }
};

/// The layers between the last block and the head.
struct FinalLayers {
  std::optional<Norm> norm;
  std::optional<Linear> narrowing;
  StreamMixer mixer;  // Runs first, unless it is null.

  Tensor operator()(ComputeContext compute, Tensor hidden) const;
};

/// Turns the last block's output into logits.
struct Head {
  FinalLayers final_layers;
  Linear projection;
  float cap = 0;
  Ranks* ranks = nullptr;  // Set if each rank has a shard of the vocabulary.
  float scale = 1;         // Multiplies the logits before they are capped.

  Tensor operator()(ComputeContext compute, const Tensor& hidden) const;
};

}  // namespace burnish
