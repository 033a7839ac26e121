#pragma once

#include <functional>
#include <vector>

#include "model/layers/batch.h"
#include "model/layers/routing.h"
#include "model/parameters.h"

namespace burnish {

/// What the stages of a block need to run one batch.
struct BlockContext {
  ComputeContext compute;
  const Batch& batch;
  Ranks* ranks = nullptr;   // Null unless the model is sharded.
  bool all_tokens = false;  // The current expert runs on every token, and not only on its own.
};

/// The tensors that pass from one stage of a sublayer to the next.
struct SublayerState {
  Tensor input;                 // The residual stream, after the sublayer's `pre_norm`.
  std::vector<Tensor> outputs;  // The outputs of linear layers that no stage has taken yet.
  Routing routing;
  Tensor inner_input;  // The last output of a norm inside the sublayer.
  Tensor chosen_keys;  // What an indexer has chosen, as in ops::ChosenKeys.
  TensorMap sent;      // These tensors are put into Batch::named, for later blocks.

  /// Removes the last `count` outputs, and returns them.
  std::vector<Tensor> take(size_t count) {
    std::vector<Tensor> last(outputs.end() - static_cast<int64_t>(count), outputs.end());
    outputs.resize(outputs.size() - count);
    return last;
  }
};

/// A part of a sublayer's forward pass that lies between its linear layers.
using ForwardStep = std::function<Tensor(const BlockContext&, SublayerState&)>;

/// A StageSpec with its weights in memory, and the computation that leads up to its layers.
struct Stage {
  /// Computes the layers' input. If it is null, they read the sublayer's input. If it returns an
  /// undefined tensor, they do not run.
  ForwardStep prepare;
  std::vector<Linear> linears;
  /// Runs after the layers, unless it is null.
  std::function<void(const BlockContext&, SublayerState&)> finish;
  /// The norm that gives the input, and the hooks of the attention that gives it. Each may be null.
  /// The forward pass shares them, so a change to either takes effect.
  std::shared_ptr<Norm> norm;
  std::shared_ptr<QkvHooks> hooks;
  std::optional<int64_t> expert;  // The routed expert that the stage belongs to.
  /// If true, `norm` is applied to the residual stream, and gives the sublayer a new input.
  bool switches_input = false;
};

}  // namespace burnish
