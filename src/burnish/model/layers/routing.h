#pragma once

#include "model/layers/block_spec.h"
#include "ops/tape.h"

namespace burnish {

/// Where the tokens of a batch go. The choice is made on the host, which has to know how many each
/// expert gets.
struct Routing {
  struct Expert {
    std::vector<int32_t> tokens;
    std::vector<float> weights;
    Tensor output;  // A row for each token, once it has run on this rank.
  };

  /// `logits` is [tokens, experts], and `bias` on the host or undefined. Among equals, the first
  /// expert wins.
  static Routing choose(const RoutingRule& rule, const Tensor& logits, const Tensor& bias);

  /// Each token's weighted sum of the outputs, [tokens, width].
  [[nodiscard]] Tensor mix(ComputeContext compute, int64_t width) const;

  RoutingRule rule;
  Tensor logits;
  Tensor scores;  // On the host.
  std::vector<Expert> experts;
};

}  // namespace burnish
