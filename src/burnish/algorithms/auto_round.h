#pragma once

#include "algorithms/algorithm.h"
#include "model/layers/block.h"

namespace burnish {

struct AutoRoundOptions {
  int64_t steps = 200;
  int64_t batch_size = 8;      // Samples per step, over all ranks.
  std::optional<double> rate;  // The initial learning rate. The default is 1 / steps.

  bool operator==(const AutoRoundOptions&) const = default;
};

/// A layer whose rounding is learned.
struct TunedLayer {
  Linear* linear = nullptr;  // The weight is dense, and is restored afterwards.
  QuantParams params;  // The types of the scales and any global scale. The values are learned.
  bool pruned = false;
};

struct TunedBlock {
  std::vector<QuantizedWeight> weights;
  bool improved = false;  // If false, tuning did not help, and the weights are rounded to nearest.
};

/// AutoRound (arXiv 2309.05516). Signed gradient descent tunes how the layers of a block round and
/// clip, so that the block maps `inputs` to the hidden states of `targets`. `on_step` is called
/// with each batch.
TunedBlock learn_rounding(Backend& backend, Ranks& ranks, const Block& block,
                          const std::vector<TunedLayer>& layers, const std::vector<Batch>& inputs,
                          const std::vector<Batch>& targets, const AutoRoundOptions& options,
                          uint64_t seed, const std::function<void(const Batch&)>& on_step);

}  // namespace burnish
