#pragma once

#include <vector>

#include "ops/tape.h"

namespace burnish {

/// How each token chooses its experts, and what their outputs are multiplied by.
struct RoutingRule {
  enum Scoring { kSoftmax, kSigmoid, kRootOfSoftplus };  // How logits become scores.

  int64_t top_k = 0;
  bool normalizes = false;  // The scores of the chosen experts are divided by their sum.
  float factor = 1;         // transformers' `routed_scaling_factor`.
  Scoring scoring = kSoftmax;
  /// The experts form `groups` equal groups, and a token chooses only within the best `top_groups`.
  /// A group's score is the sum of the scores of its best `group_top_k` experts.
  int64_t groups = 1;
  int64_t top_groups = 1;
  int64_t group_top_k = 1;
  float logit_cap = 0;  // The soft cap on the logits, or 0 for none.
  /// If true, the sigmoids multiply the experts' inputs, and the outputs are summed as they are.
  bool weights_inputs = false;
};

/// The experts that the tokens of a batch are sent to. The choice is made on the host, which has to
/// know how many tokens each expert gets.
struct Routing {
  struct Expert {
    std::vector<int32_t> tokens;
    std::vector<float> weights;
    Tensor output;  // One row for each token. It is set once the expert has run on this rank.
  };

  /// `logits` is [tokens, experts]. `bias` is on the host, or undefined. If scores are tied, the
  /// expert with the lower index wins. If `given` is not empty, it holds each token's `top_k`
  /// experts.
  static Routing choose(const RoutingRule& rule, const Tensor& logits, const Tensor& bias,
                        std::span<const int32_t> given = {});

  /// Returns each token's weighted sum of its experts' outputs, [tokens, width].
  [[nodiscard]] Tensor mix(ComputeContext compute, int64_t width) const;

  RoutingRule rule;
  Tensor logits;
  Tensor scores;  // [tokens, experts], on the host.
  std::vector<Expert> experts;
};

}  // namespace burnish
