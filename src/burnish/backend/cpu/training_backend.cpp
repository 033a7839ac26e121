// Spreads the loops of training_kernels.h over threads.

#include "backend/cpu/attention.h"
#include "backend/cpu/machine.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/training_kernels.h"

namespace burnish::cpu {
namespace {

class Training final : public TrainingBackend {
 public:
  explicit Training(Machine& machine) : machine_(machine), vectors_(machine.vectors) {}

  void normalize_gradient(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                          const Tensor& gradient, const Tensor& grad_x,
                          const Tensor& gain_terms) override {
    for_each_row(x, [&](int64_t i) {
      for (int64_t j = 0; j < x.columns(); j += gain.columns()) {
        kernels_.normalize_gradient(kind, epsilon, x.row<float>(i) + j, gain.row<float>(0),
                                    gradient.row<float>(i) + j, gain.columns(),
                                    grad_x.row<float>(i) + j, gain_terms.row<float>(i) + j);
      }
    });
  }

  void activate_gradient(Activation activation, const Tensor& x, const Tensor& multiplier,
                         const Tensor& gradient, const Tensor& grad_x,
                         const Tensor& grad_multiplier) override {
    for_each_row(x, [&](int64_t i) {
      kernels_.activate_gradient(activation, x.row<float>(i), row_or_null(multiplier, i),
                                 gradient.row<float>(i), x.columns(), grad_x.row<float>(i),
                                 row_or_null(grad_multiplier, i));
    });
  }

  void softmax_gradient(AttentionMask attention_mask, float scale, HeadBias bias,
                        const Tensor& scores, const Tensor& gradient) override {
    for_each_row(scores, [&](int64_t i) {
      const int begin = attention_mask.begin(static_cast<int>(i));
      const int end = attention_mask.end(static_cast<int>(i));
      float* seen = scores.row<float>(i) + begin;
      const float total = softmax_numerators(vectors_, scale, bias, end - begin, seen);
      kernels_.softmax_gradient(1 / total, scale, end - begin, seen,
                                gradient.row<float>(i) + begin);
      for (float* row : {scores.row<float>(i), gradient.row<float>(i)}) {
        std::fill(row, row + begin, 0.0F);
        std::fill(row + end, row + scores.columns(), 0.0F);
      }
    });
  }

  void prediction_gradient(const Tensor& logits, const Tensor& reference,
                           std::span<const int32_t> targets, float weight,
                           const Tensor& out) override {
    const int64_t size = logits.columns();
    for_each_row(logits, [&](int64_t i) {
      auto* row = out.row<float>(i);
      vectors_.scale(weight / vectors_.exponentiate(1, logits.row<float>(i), size, row), size, row);
      if (!reference.defined()) {
        row[targets[i]] -= weight;
        return;
      }
      const Tensor scratch = machine_.scratch(1, size);
      const float total =
          vectors_.exponentiate(1, reference.row<float>(i), size, scratch.row<float>(0));
      vectors_.add_scaled(-weight / total, scratch.row<float>(0), size, row);
    });
  }

  // A target row may occur twice, so the threads divide the columns.
  void scatter_add_rows(const Tensor& x, std::span<const int32_t> rows,
                        const Tensor& out) override {
    parallel_for(x.columns(), std::max<int64_t>(grain_for(x.rows()), 256),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t i = 0; i < x.rows(); ++i) {
                     vectors_.add_scaled(1, x.row<float>(i) + begin, end - begin,
                                         out.row<float>(rows[i]) + begin);
                   }
                 });
  }

  double squared_norm(const Tensor& x, const Tensor& mask) override {
    return sum_rows(x.rows(), x.columns(), [&](int64_t i) -> double {
      return kernels_.squared_norm(x.row<float>(i), row_or_null<int8_t>(mask, i), x.columns());
    });
  }

  void optimizer_step(const OptimizerStep& update, const Tensor& gradient, const Tensor& mask,
                      const OptimizerTensors& state) override {
    for_each_row(gradient, [&](int64_t i) {
      kernels_.optimizer_step(update, gradient.row<float>(i), row_or_null<int8_t>(mask, i),
                              gradient.columns(), state.weights.row<float>(i),
                              row_or_null(state.first, i), row_or_null(state.second, i));
    });
  }

  void tune_rounding(const Tensor& gradient, float rate, const LearnedRounding& state) override {
    parallel_for(state.clips.rows(),
                 grain_for(state.params.group_shape.rows * state.weights.columns()),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t scale_row = begin; scale_row < end; ++scale_row) {
                     kernels_.tune_rounding(gradient, rate, state, scale_row);
                   }
                 });
  }

 private:
  Machine& machine_;
  const VectorKernels& vectors_;
  const TrainingKernels& kernels_ = training_kernels();
};

}  // namespace

std::unique_ptr<TrainingBackend> make_training_backend(Machine& machine) {
  return std::make_unique<Training>(machine);
}

}  // namespace burnish::cpu
