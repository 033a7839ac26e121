#pragma once

#include "backend/backend.h"
#include "tensor/clipping.h"

namespace burnish {

/// Which keys the rows of a matrix of attention's scores see.
struct Sight {
  int first_end = 0;  // The first row sees the columns before this, and each next row one more.
  int window = 0;     // As in AttentionShape.
  int least_end = 0;  // Every row sees as far as this.

  [[nodiscard]] constexpr int end(int row) const { return std::max(first_end + row, least_end); }
  [[nodiscard]] constexpr int begin(int row) const {
    return window > 0 ? std::max(first_end + row - window, 0) : 0;
  }
};

/// One update of some weights, as by PyTorch's SGD, Adam and AdamW.
struct OptimizerStep {
  /// A moment below this becomes zero, or it would fade through the slow subnormals.
  static constexpr float kLeastMoment = 1e-35F;

  float rate = 0;
  float gradient_factor = 1;
  float penalty = 0;    // The gradient gains this times the weight.
  float retention = 1;  // The weight is first multiplied by this.
  float first_decay = 0;
  float first_gain = 1;  // first = first_decay * first + first_gain * gradient.
  bool nesterov = false;
  /// With a second moment, the step is divided by sqrt(second) * second_correction + epsilon.
  float second_decay = 0;
  float second_gain = 0;
  float second_correction = 1;
  float epsilon = 0;
};

/// What a OptimizerStep changes. Each moment is like the weights, or undefined.
struct OptimizerTensors {
  Tensor weights;
  Tensor first;
  Tensor second;
};

/// AutoRound's view of a weight (arXiv 2309.05516): each value is moved by an offset before it is
/// rounded, and each part's range is clipped before it is covered.
struct LearnedRounding {
  Tensor weights;
  DType dtype = DType::kF32;  // That the layer has.
  bool keeps_zeros = false;   // A weight of zero gets no offset.
  Tensor offsets;             // Like `weights`, in steps of the scale.
  Tensor clips;               // [bands, 2 * groups]: the two Clips of each part.
  QuantParams params;         // The results.
  Tensor rounded;             // Not rounded to `dtype`.
};

/// The kernels that only learning needs, on the terms of Backend. `gradient` is that of the loss
/// by the result of the Backend kernel with the same name.
class TrainingBackend {
 public:
  virtual ~TrainingBackend() = default;

  /// `gain_terms` is like `x`, and its runs add up to the gradient by the gain.
  virtual void normalize_gradient(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                                  const Tensor& gradient, const Tensor& by_x,
                                  const Tensor& gain_terms) = 0;
  /// `multiplier` and `by_multiplier` may both be undefined.
  virtual void activate_gradient(Activation activation, const Tensor& x, const Tensor& multiplier,
                                 const Tensor& gradient, const Tensor& by_x,
                                 const Tensor& by_multiplier) = 0;
  /// Replaces `scores` with softmax(scale * scores + bias), and the `gradient` by that with the one
  /// by the scores. Both become zero out of sight.
  virtual void softmax_gradient(Sight sight, float scale, HeadBias bias, const Tensor& scores,
                                const Tensor& gradient) = 0;
  /// out = weight * (softmax(logits) - p), where p is softmax(reference) or, with that undefined,
  /// certain of each row's target. That is the gradient of a KL divergence, or of a loss.
  virtual void prediction_gradient(const Tensor& logits, const Tensor& reference,
                                   std::span<const int32_t> targets, float weight,
                                   const Tensor& out) = 0;
  /// out[rows[i]] += x[i], in order.
  virtual void scatter_add_rows(const Tensor& x, std::span<const int32_t> rows,
                                const Tensor& out) = 0;

  // A mask is as in SparseBackend, or undefined. What it leaves out is not read as a number.

  virtual double squared_norm(const Tensor& x, const Tensor& mask) = 0;
  /// Outside the mask, the weights and their moments become zero.
  virtual void descend(const OptimizerStep& descent, const Tensor& gradient, const Tensor& mask,
                       const OptimizerTensors& state) = 0;
  /// Moves each offset and clip by `rate` against the sign of its gradient, taking rounding for the
  /// identity, and then fills the results. With `gradient` undefined, it only fills them.
  virtual void tune_rounding(const Tensor& gradient, float rate, const LearnedRounding& state) = 0;
};

}  // namespace burnish
