#pragma once

#include "algorithms/algorithm.h"
#include "model/layers/block.h"

namespace burnish {

/// A layer whose rounding is learned.
struct TunedLayer {
  Linear* linear = nullptr;  // Its weight is dense, and is that again afterwards.
  QuantParams params;        // Of the right types, and with any global scale. They are replaced.
  bool pruned = false;
};

struct TunedBlock {
  std::vector<QuantizedWeight> weights;
  bool improved = false;  // Otherwise they are rounded to nearest, which was better.
};

/// AutoRound (arXiv 2309.05516): signed gradient descent on how the layers of a block round and
/// clip, so that from `inputs` it gives the hidden states of `targets`. `on_step` is told the rows
/// of each.
TunedBlock learn_rounding(Backend& backend, Ranks& ranks, const Block& block,
                          const std::vector<TunedLayer>& layers, const std::vector<Batch>& inputs,
                          const std::vector<Batch>& targets, const TuningOptions& options,
                          uint64_t seed, const std::function<void(const Batch&)>& on_step);

}  // namespace burnish
