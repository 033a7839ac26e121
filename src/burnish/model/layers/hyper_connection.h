#pragma once

#include <functional>

#include "model/layers/layer_spec.h"
#include "ops/tape.h"

namespace burnish {

class Parameters;

/// What a hyper-connection computes from a batch's residual streams, [tokens, streams * width].
struct StreamMix {
  Tensor input;           // [tokens, width]: the mixture of the streams that the sublayer reads.
  Tensor output_weights;  // [tokens, streams]: how much of the sublayer's output each stream gets.
  /// [tokens, streams * streams]: how much of stream i goes to stream j. If it is undefined, each
  /// stream stays in its place.
  Tensor stream_weights;
};
using StreamMixer = std::function<StreamMix(ComputeContext, const Tensor& streams)>;

/// Connects a sublayer to several residual streams (arXiv 2409.19606). The one after the last block
/// only merges the streams, and so gives only StreamMix::input.
class HyperConnection {
 public:
  virtual ~HyperConnection() = default;

  [[nodiscard]] virtual std::vector<TensorInfo> tensors() const { return {}; }
  /// No stage observes these layers, and they stay dense by default.
  [[nodiscard]] virtual std::vector<LinearSpec> linears() const { return {}; }
  [[nodiscard]] virtual StreamMixer load(Backend& backend, const Parameters& parameters) const = 0;
};

}  // namespace burnish
