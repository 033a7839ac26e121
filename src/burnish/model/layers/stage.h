#pragma once

#include <functional>
#include <vector>

#include "model/layers/batch.h"
#include "model/layers/routing.h"
#include "model/parameters.h"

namespace burnish {

/// What a block runs with.
struct BlockContext {
  ComputeContext compute;
  const Batch& batch;
  bool all_tokens = false;  // Go through the expert at hand, and not only its own.
};

/// What passes from one stage of a half to the next.
struct Flow {
  Tensor input;                 // The residual stream, after the half's norm.
  std::vector<Tensor> outputs;  // Of the linear layers so far, until they are used.
  Routing routing;

  /// Removes the last outputs.
  std::vector<Tensor> take(size_t count) {
    std::vector<Tensor> last(outputs.end() - static_cast<int64_t>(count), outputs.end());
    outputs.resize(outputs.size() - count);
    return last;
  }
};

/// Everything that leads up to some linear layers, and those layers. They all read the same input,
/// so they share its statistics, and a runtime may fuse them.
struct Stage {
  /// Returns the layers' input. Null for that of the half. If it is undefined, they are not run.
  std::function<Tensor(const BlockContext&, Flow&)> prepare;
  std::vector<Linear> linears;
  /// Follows them, unless it is null.
  std::function<void(const BlockContext&, Flow&)> finish;
  /// What gives the input, and what `prepare` uses, if anything, so that it can be changed.
  std::shared_ptr<Norm> norm;
  std::shared_ptr<HeadPorts> ports;
  std::optional<int64_t> expert;
};

/// Attention, an MLP or the like: some stages, and what they add to the residual stream.
struct Half {
  std::vector<Stage> stages;
  /// Null for the last output.
  std::function<Tensor(const BlockContext&, Flow&)> result;
};

/// These follow BlockSpec::stages. `block` is the index of their cache.
Half load_attention(Backend& backend, const Parameters& parameters, const AttentionSpec& spec,
                    int64_t block);
Half load_cross_attention(Backend& backend, const Parameters& parameters, const AttentionSpec& spec,
                          int64_t block);
Half load_delta_net(Backend& backend, const Parameters& parameters, const DeltaNetSpec& spec,
                    int64_t block);
Half load_mlp(Backend& backend, const Parameters& parameters, const MlpSpec& spec);
Half load_projector(Backend& backend, const Parameters& parameters, const ProjectorSpec& spec);
Half load_experts(Backend& backend, const Parameters& parameters, const ExpertsSpec& spec,
                  const std::optional<MlpSpec>& shared);

}  // namespace burnish
