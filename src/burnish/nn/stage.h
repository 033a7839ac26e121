#pragma once

#include <functional>
#include <vector>

#include "nn/batch.h"
#include "nn/parameters.h"

namespace burnish {

/// What a block runs with.
struct Context {
  Engine engine;
  const Batch& batch;
};

/// What passes from one stage of a block to the next.
struct Flow {
  Tensor residual;
  std::vector<Tensor> outputs;  // Of the previous stage's linear layers.

  /// Adds the output of a finished attention or MLP, if there is one, to the residual stream.
  const Tensor& settle(Engine engine) {
    if (!outputs.empty()) residual = ops::add(engine, residual, outputs[0]);
    outputs.clear();
    return residual;
  }
};

/// Everything that leads up to some linear layers, and those layers. They all read the same input,
/// so they share its statistics, and a runtime may fuse them.
struct Stage {
  std::function<Tensor(const Context&, Flow&)> prepare;  // Returns the layers' input.
  std::vector<Linear> linears;
  // What `prepare` uses, if anything, so that it can be changed.
  std::shared_ptr<Norm> norm;
  std::shared_ptr<HeadPorts> ports;
};

/// One that normalises the residual stream.
Stage entry_stage(Norm norm, std::vector<Linear> linears);

/// Two stages each. The first reads the residual stream, and the second's output joins it.
std::vector<Stage> attention_stages(Backend& backend, const Parameters& parameters,
                                    const AttentionSpec& spec, int64_t block);
std::vector<Stage> mlp_stages(Backend& backend, const Parameters& parameters, const MlpSpec& spec);

}  // namespace burnish
