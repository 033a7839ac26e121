#pragma once

// The kinds of hyper-connection. Each has `streams` streams of `width` values.

#include "model/layers/hyper_connection.h"

namespace burnish {

/// DeepSeek's manifold-constrained hyper-connection (mHC, arXiv 2512.24880). One projection of the
/// normalised streams gives all the weights.
struct MhcSpec : HyperConnection {
  enum Parts { kInput = 1, kInputAndOutput, kAll };  // The parts of a StreamMix that it gives.

  std::string prefix;  // The names of its tensors end in "fn", "base" and "scale".
  int64_t streams = 0;
  int64_t width = 0;
  Parts parts = kAll;
  float norm_epsilon = 0;
  float epsilon = 0;
  float output_range = 2;  // An output weight is `output_range` * sigmoid + `output_floor`.
  float output_floor = 0;
  int64_t sinkhorn_iterations = 0;

  [[nodiscard]] std::vector<TensorInfo> tensors() const override;
  [[nodiscard]] StreamMixer load(Backend& backend, const Parameters& parameters) const override;
};

/// Qwen's gated residual. A low-rank gate weights each channel of each normalised stream.
struct GatedResidualSpec : HyperConnection {
  std::string module;  // It ends in a dot.
  int64_t streams = 0;
  int64_t width = 0;
  int64_t rank = 0;
  float norm_epsilon = 0;
  bool has_output = true;

  [[nodiscard]] std::vector<TensorInfo> tensors() const override {
    return {{module + "hc_norm.weight", DType::kF32, {streams * width}}};
  }
  [[nodiscard]] std::vector<LinearSpec> linears() const override;
  [[nodiscard]] StreamMixer load(Backend& backend, const Parameters& parameters) const override;
};

/// Merges the streams into their mean.
struct StreamMeanSpec : HyperConnection {
  explicit StreamMeanSpec(int64_t streams) : streams(streams) {}

  [[nodiscard]] StreamMixer load(Backend& backend, const Parameters& parameters) const override;

  int64_t streams;
};

/// An RMS norm of each stream, which then multiplies by 1 + `weight`, [1, streams * width].
Tensor normalize_streams(ComputeContext compute, int64_t width, float epsilon, const Tensor& x,
                         const Tensor& weight);

}  // namespace burnish
