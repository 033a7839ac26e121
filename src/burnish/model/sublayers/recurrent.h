#pragma once

// What the recurrent sublayers share: DeltaNet, Kimi's delta attention and Mamba2.

#include "model/layers/outline.h"

namespace burnish {

/// Chosen elements of some small tensors, as a matrix. They can be reordered or repeated, and a
/// rank takes only its own.
class ParameterView {
 public:
  ParameterView() = default;
  /// `indices` count through the tensors `names` one after another, and fill `rows` rows.
  ParameterView(Backend& backend, const Parameters& parameters,
                const std::vector<std::string>& names, std::vector<int32_t> indices,
                int64_t rows = 1);

  /// Returns an undefined tensor for a view of nothing.
  Tensor operator()(ComputeContext compute) const;

 private:
  std::vector<Tensor> sources_;  // Only training keeps these, since it changes them.
  std::vector<int32_t> indices_;
  int64_t rows_ = 1;
  Tensor fixed_;
};

/// Lists each index of `runs` `times` times in a row.
std::vector<int32_t> repeated(const Intervals& runs, int64_t times);

/// A short causal convolution over each channel, followed by SiLU.
struct ConvolutionSpec {
  std::vector<std::string> modules;  // They hold equal numbers of consecutive channels.
  int64_t kernel_size = 0;
  bool bias = false;
  Intervals channels;  // This rank's channels.
  int64_t dilation = 1;

  void outline(Outline& outline) const;
};

/// A loaded convolution. It keeps its last inputs in the KV cache, under `name`.
class Convolution {
 public:
  Convolution(Backend& backend, const Parameters& parameters, std::string name,
              const ConvolutionSpec& spec);

  Tensor operator()(const BlockContext& context, const Tensor& x) const;

 private:
  std::string name_;
  ParameterView taps_;
  std::vector<float> tap_mask_;  // With dilation, it is 0 for the taps between the real ones.
  ParameterView bias_;
};

/// Runs a recurrence that keeps its state in the KV cache, under `name`.
Tensor run_recurrence(const BlockContext& context, const std::string& name,
                      const RecurrenceShape& shape, const ops::RecurrenceInputs& inputs);

/// Returns the time steps softplus(x + bias).
Tensor time_steps(ComputeContext compute, const Tensor& x, const Tensor& bias);
/// Returns the logarithms of the decays, -exp(a_log) * steps.
Tensor log_decays(ComputeContext compute, const Tensor& steps, const Tensor& a_log);

/// The part of a sublayer's cost that comes from a recurrence and the convolution before it.
SublayerCost recurrent_cost(const RecurrenceShape& shape);

}  // namespace burnish
