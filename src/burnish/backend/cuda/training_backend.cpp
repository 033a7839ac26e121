#include <numeric>

#include "backend/cuda/call.h"

namespace burnish::cuda {
namespace {

class Training final : public TrainingBackend {
 public:
  explicit Training(Gpu& gpu) : gpu_(gpu) {}

  void normalize_gradient(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                          const Tensor& gradient, const Tensor& grad_x,
                          const Tensor& gain_terms) override {
    Call call(gpu_);
    const int64_t runs = x.columns() / gain.columns();
    call.run(NormalizeGradient{Teams::sharing(x.rows() * runs, gain.columns() / 4), Divisor(runs),
                               kind, epsilon, call.in(x), call.in(gain), call.in(gradient),
                               call.out(grad_x), call.out(gain_terms)});
  }

  void activate_gradient(Activation activation, const Tensor& x, const Tensor& multiplier,
                         const Tensor& gradient, const Tensor& grad_x,
                         const Tensor& grad_multiplier) override {
    Call call(gpu_);
    call.run(ActivateGradient{chunks_of<4>(x), activation, call.in(x), call.in(multiplier),
                              call.in(gradient), call.out(grad_x), call.out(grad_multiplier)});
  }

  void softmax_gradient(AttentionMask attention_mask, float scale, HeadBias bias,
                        const Tensor& scores, const Tensor& gradient) override {
    Call call(gpu_);
    call.run(SoftmaxGradient{Teams::sharing(scores.rows(), scores.columns() / 4), attention_mask,
                             scale, bias, call.both(scores), call.both(gradient)});
  }

  void prediction_gradient(const Tensor& logits, const Tensor& reference,
                           std::span<const int32_t> targets, float weight,
                           const Tensor& out) override {
    Call call(gpu_);
    call.run(PredictionGradient{call.in(logits), call.in(reference), call.in(targets), weight,
                                call.out(out)},
             logits.rows());
  }

  // Atomic additions would be nondeterministic, so the rows are sorted by their target.
  void scatter_add_rows(const Tensor& x, std::span<const int32_t> rows,
                        const Tensor& out) override {
    std::vector<int32_t> order(rows.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int32_t a, int32_t b) { return rows[a] < rows[b]; });
    std::vector<int32_t> starts;
    for (int32_t i = 0; i <= std::ssize(order); ++i) {
      if (i == 0 || i == std::ssize(order) || rows[order[i]] != rows[order[i - 1]])
        starts.push_back(i);
    }
    Call call(gpu_);
    call.run(ScatterAddRows{{std::ssize(starts) - 1, x.columns()},
                            call.in(x),
                            call.in(rows),
                            call.in<int32_t>(order),
                            call.in<int32_t>(starts),
                            call.both(out)});
  }

  double squared_norm(const Tensor& x, const Tensor& mask) override {
    Call call(gpu_);
    return call.total(SquaredNorm{chunks_of<4>(x), call.in(x), call.in(mask)});
  }

  void optimizer_step(const OptimizerStep& update, const Tensor& gradient, const Tensor& mask,
                      const OptimizerTensors& state) override {
    Call call(gpu_);
    call.run(ApplyOptimizerStep{chunks_of<1>(gradient), update, call.in(gradient), call.in(mask),
                                call.both(state.weights), call.both(state.first),
                                call.both(state.second)});
  }

  void tune_rounding(const Tensor& gradient, float rate, const LearnedRounding& state) override {
    Call call(gpu_);
    const GroupTeams tiling = group_teams(state.weights, state.params.group_shape);
    call.run(TuneRounding{tiling, call.in(gradient), rate, call.in(state.weights), state.dtype,
                          state.keeps_zeros, call.both(state.offsets), call.both(state.clips),
                          call.out(state.params), call.out(state.rounded)});
  }

 private:
  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<TrainingBackend> make_training_backend(Gpu& gpu) {
  return std::make_unique<Training>(gpu);
}

}  // namespace burnish::cuda
