#pragma once

#include "backend/backend.h"
#include "tensor/clipping.h"

namespace burnish {

/// The keys that each row of a tile of attention scores may attend to: [begin(row), end(row)).
struct AttentionMask {
  int first_end = 0;  // The causal end of the first row. Each later row sees one more key.
  int window = 0;     // See AttentionShape.
  int min_end = 0;    // The minimum end of every row, for bidirectional attention.

  [[nodiscard]] constexpr int end(int row) const { return std::max(first_end + row, min_end); }
  [[nodiscard]] constexpr int begin(int row) const {
    return window > 0 ? std::max(first_end + row - window, 0) : 0;
  }
};

/// The coefficients of one optimizer step. They can express PyTorch's SGD, Adam and AdamW.
struct OptimizerStep {
  /// A moment below this is flushed to zero, because it would decay through the slow subnormals.
  static constexpr float kMinMoment = 1e-35F;

  float rate = 0;
  float gradient_factor = 1;
  float penalty = 0;    // L2 regularisation: this times the weight is added to the gradient.
  float retention = 1;  // Decoupled weight decay: the weight is first multiplied by this.
  float first_decay = 0;
  float first_gain = 1;  // first = first_decay * first + first_gain * gradient.
  bool nesterov = false;
  /// With a second moment, the step is divided by sqrt(second) * second_correction + epsilon.
  float second_decay = 0;
  float second_gain = 0;
  float second_correction = 1;
  float epsilon = 0;
};

/// The tensors that an OptimizerStep updates. Each moment is shaped like the weights, or undefined.
struct OptimizerTensors {
  Tensor weights;
  Tensor first;
  Tensor second;
};

/// AutoRound's state for one weight (arXiv 2309.05516). Each value is shifted by a learned offset
/// before it is rounded, and each group's range is clipped before its scale is computed.
struct LearnedRounding {
  Tensor weights;
  DType dtype = DType::kF32;  // The layer's weight type.
  bool keeps_zeros = false;   // A weight of zero gets no offset.
  Tensor offsets;             // Shaped like `weights`, in units of the scale.
  Tensor clips;               // [scale rows, 2 * groups]: the Clips of each group.
  QuantParams params;         // Output: the scales and zero points.
  Tensor rounded;             // Output: the dequantized weights, not rounded to `dtype`.
};

/// The kernels that only training needs. Backend's conventions apply. In each backward kernel,
/// `gradient` is the gradient of the loss with respect to the forward kernel's result.
class TrainingBackend {
 public:
  virtual ~TrainingBackend() = default;

  /// `gain_terms` is shaped like `x`. Summed over the normalised runs, it is the gain's gradient.
  virtual void normalize_gradient(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                                  const Tensor& gradient, const Tensor& grad_x,
                                  const Tensor& gain_terms) = 0;
  /// `multiplier` and `grad_multiplier` may both be undefined.
  virtual void activate_gradient(Activation activation, const Tensor& x, const Tensor& multiplier,
                                 const Tensor& gradient, const Tensor& grad_x,
                                 const Tensor& grad_multiplier) = 0;
  /// Replaces `scores` with softmax(scale * scores + bias), and `gradient`, which is with respect
  /// to that softmax, with the gradient of the scores. Both become zero outside the attention mask.
  virtual void softmax_gradient(AttentionMask attention_mask, float scale, HeadBias bias,
                                const Tensor& scores, const Tensor& gradient) = 0;
  /// out = weight * (softmax(logits) - p), the gradient of a KL divergence or a cross-entropy. p is
  /// softmax(reference), or one-hot at each row's target if `reference` is undefined.
  virtual void prediction_gradient(const Tensor& logits, const Tensor& reference,
                                   std::span<const int32_t> targets, float weight,
                                   const Tensor& out) = 0;
  /// out[rows[i]] += x[i], in order.
  virtual void scatter_add_rows(const Tensor& x, std::span<const int32_t> rows,
                                const Tensor& out) = 0;

  // Below, a mask is as in SparseBackend, or undefined. Masked-out elements may hold anything.

  virtual double squared_norm(const Tensor& x, const Tensor& mask) = 0;
  /// Takes one optimizer step. Outside the mask, the weights and their moments become zero.
  virtual void optimizer_step(const OptimizerStep& update, const Tensor& gradient,
                              const Tensor& mask, const OptimizerTensors& state) = 0;
  /// Takes one signed gradient descent step of size `rate` on the offsets and clips, with a
  /// straight-through estimator, and then fills the outputs. If `gradient` is undefined, it only
  /// fills the outputs.
  virtual void tune_rounding(const Tensor& gradient, float rate, const LearnedRounding& state) = 0;
};

}  // namespace burnish
