// TrainingBackend for the CPU: SIMD loops over one row, and the class that spreads them over
// threads. The loops take null in place of an undefined tensor.

#include "backend/training_backend.h"
#include "backend/cpu/rows.h"
#include "backend/cpu/threaded.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/training_backend.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/activations-inl.h"
#include "backend/cpu/ranges-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

// Returns the sum of `term(offset, count)` over an array, leaving out the lanes past its end.
template <typename Term>
HWY_INLINE float total_of(int64_t size, Term term) {
  Floats total = splat(0);
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats terms = term(i, n);
    total = hn::Add(total, n == kLanes ? terms : hn::IfThenElseZero(hn::FirstN(kFloats, n), terms));
  });
  return sum_of(total);
}

void normalize_run_gradient(NormKind kind, float epsilon, const float* x, const float* gain,
                            const float* gradient, int64_t size, float* grad_x, float* gain_terms) {
  const auto average = [&](auto term)
                           HWY_ATTR { return total_of(size, term) / static_cast<float>(size); };
  const bool centres = kind == NormKind::kLayer;
  const Floats mean =
      splat(centres ? average([&](int64_t i, int64_t n) HWY_ATTR { return load(x + i, n); }) : 0);
  const auto centred = [&](int64_t i, int64_t n) HWY_ATTR { return hn::Sub(load(x + i, n), mean); };
  const float variance =
      average([&](int64_t i, int64_t n) HWY_ATTR { return hn::Mul(centred(i, n), centred(i, n)); });
  const Floats factor = splat(1 / std::sqrt(variance + epsilon));
  const auto unit = [&](int64_t i, int64_t n) HWY_ATTR { return hn::Mul(centred(i, n), factor); };
  const auto grad_unit = [&](int64_t i, int64_t n)
                             HWY_ATTR { return hn::Mul(load(gradient + i, n), load(gain + i, n)); };
  const Floats along = splat(
      average([&](int64_t i, int64_t n) HWY_ATTR { return hn::Mul(grad_unit(i, n), unit(i, n)); }));
  const Floats shift = splat(centres ? average(grad_unit) : 0);
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats own = unit(i, n);
    store(hn::Mul(hn::NegMulAdd(own, along, hn::Sub(grad_unit(i, n), shift)), factor), grad_x + i,
          n);
    store(hn::Mul(load(gradient + i, n), own), gain_terms + i, n);
  });
}

void activate_row_gradient(Activation activation, const float* x, const float* multiplier,
                           const float* gradient, int64_t size, float* grad_x,
                           float* grad_multiplier) {
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats g = load(gradient + i, n);
    const Curve curve = curve_of(activation, load(x + i, n));
    const Floats slope = hn::Mul(g, curve.slope);
    if (multiplier == nullptr) return store(slope, grad_x + i, n);
    store(hn::Mul(slope, load(multiplier + i, n)), grad_x + i, n);
    store(hn::Mul(g, curve.value), grad_multiplier + i, n);
  });
}

HWY_INLINE Floats unless_tiny(Floats x, float least) {
  return hn::IfThenZeroElse(hn::Lt(hn::Abs(x), splat(least)), x);
}

// `weights` are the softmax's numerators, and `unit` is the reciprocal of its denominator.
void softmax_row_gradient(float unit, float scale, int64_t size, float* weights, float* gradient) {
  // A smaller probability changes no sum, and its product with a small gradient would be a slow
  // subnormal.
  constexpr float kMinProbability = 1e-14F;
  const Floats mean = splat(unit * total_of(size, [&](int64_t i, int64_t n) HWY_ATTR {
                              return hn::Mul(load(weights + i, n), load(gradient + i, n));
                            }));
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats share = unless_tiny(hn::Mul(load(weights + i, n), splat(unit)), kMinProbability);
    store(share, weights + i, n);
    store(hn::Mul(hn::Mul(share, splat(scale)), hn::Sub(load(gradient + i, n), mean)), gradient + i,
          n);
  });
}

float squared_row_norm(const float* x, const int8_t* mask, int64_t size) {
  return total_of(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats values = hn::IfThenElseZero(load_mask(mask, i, n), load(x + i, n));
    return hn::Mul(values, values);
  });
}

void step_row(OptimizerStep update, const float* gradient, const int8_t* mask, int64_t size,
              float* weights, float* first, float* second) {
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const auto kept = load_mask(mask, i, n);
    const auto moved = [&](float* moment, float old_share, float gain, Floats term) HWY_ATTR {
      const Floats sum =
          hn::MulAdd(load(moment + i, n), splat(old_share), hn::Mul(term, splat(gain)));
      const Floats result = hn::IfThenElseZero(kept, unless_tiny(sum, OptimizerStep::kMinMoment));
      store(result, moment + i, n);
      return result;
    };
    const Floats weight = load(weights + i, n);
    const Floats g = hn::MulAdd(load(gradient + i, n), splat(update.gradient_factor),
                                hn::Mul(weight, splat(update.penalty)));
    Floats step = first != nullptr ? moved(first, update.first_decay, update.first_gain, g) : g;
    if (update.nesterov) step = hn::MulAdd(step, splat(update.first_decay), g);
    if (second != nullptr) {
      const Floats root =
          hn::Sqrt(moved(second, update.second_decay, update.second_gain, hn::Mul(g, g)));
      step =
          hn::Div(step, hn::MulAdd(root, splat(update.second_correction), splat(update.epsilon)));
    }
    const Floats retained = hn::Mul(weight, splat(update.retention));
    store(hn::IfThenElseZero(kept, hn::NegMulAdd(step, splat(update.rate), retained)), weights + i,
          n);
  });
}

// AutoRound's update of one group of a LearnedRounding.
template <typename Points>
struct Tuning {
  template <typename Visit>
  HWY_INLINE void for_each_value(GroupParams group_params, Visit visit) const {
    const Floats zero = splat(group_params.zero);
    for (int64_t row = top; row < bottom; ++row) {
      for_each_vector(width, [&](int64_t i, int64_t n) HWY_ATTR {
        const auto at = [&](const Tensor& x) { return x.row<float>(row) + left + i; };
        const Floats quotient = hn::Div(load(at(state.weights), n), splat(group_params.scale));
        const Floats steps = hn::Add(hn::Add(quotient, load(at(state.offsets), n)), zero);
        visit(at, n, quotient, steps, hn::Sub(points.nearest(steps), zero));
      });
    }
  }

  [[nodiscard]] HWY_INLINE GroupParamsGradient move_offsets(const Tensor& gradient, float rate,
                                                            const Clipping& clipping,
                                                            GroupParams group_params) const {
    const Floats least = splat(clipping.format.grid.min() - clipping.margin());
    const Floats greatest = splat(clipping.format.grid.max() + clipping.margin());
    Floats grad_scale = splat(0);
    Floats clipped = splat(0);
    for_each_value(group_params, [&](auto at, int64_t n, Floats quotient, Floats steps,
                                     Floats point) HWY_ATTR {
      const Floats g = load(at(gradient), n);
      const auto inside = hn::And(hn::Ge(steps, least), hn::Le(steps, greatest));
      grad_scale = hn::MulAdd(g, hn::Sub(point, hn::IfThenElseZero(inside, quotient)), grad_scale);
      clipped = hn::Add(clipped, hn::IfThenZeroElse(inside, g));
      auto moves = hn::And(inside, hn::Ne(g, splat(0)));
      if (state.keeps_zeros) moves = hn::And(moves, hn::Ne(quotient, splat(0)));
      const Floats step = hn::Mul(hn::CopySign(splat(rate), g), splat(sign_of(group_params.scale)));
      store(hn::Sub(load(at(state.offsets), n), hn::IfThenElseZero(moves, step)), at(state.offsets),
            n);
    });
    return {sum_of(grad_scale), -group_params.scale * sum_of(clipped)};
  }

  HWY_INLINE void round(GroupParams group_params) const {
    for_each_value(group_params, [&](auto at, int64_t n, Floats /*quotient*/, Floats /*steps*/,
                                     Floats point) HWY_ATTR {
      store(hn::Mul(point, splat(group_params.scale)), at(state.rounded), n);
    });
  }

  const Points& points;
  const LearnedRounding& state;
  int64_t top;
  int64_t bottom;
  int64_t left;
  int64_t width;
};

void tune_scale_row(const Tensor& gradient, float rate, const LearnedRounding& state,
                    int64_t scale_row) {
  const QuantParams& out = state.params;
  const Tensor& x = state.weights;
  const int64_t top = scale_row * out.group_shape.rows;
  const int64_t bottom = std::min(top + out.group_shape.rows, x.rows());
  with_points(out.grid, [&]<typename Points>(const Points& points) HWY_ATTR {
    for (int64_t group = 0; group < out.groups(); ++group) {
      const int64_t left = group * out.group_shape.columns;
      const int64_t right = std::min(left + out.group_shape.columns, x.columns());
      const Tuning<Points> tuning{points, state, top, bottom, left, right - left};
      const Clipping clipping{out.format(), state.dtype,
                              range_of(Element<DType::kF32>(), x, top, bottom, left, right - left)};
      Clips& clips = state.clips.row<Clips>(scale_row)[group];
      if (gradient.defined()) {
        clips = clipping.step(
            clips, tuning.move_offsets(gradient, rate, clipping, clipping.group_params(clips)),
            rate);
      }
      out.set(scale_row, group, clipping.stored(clips));
      tuning.round(clipping.group_params(clips));
    }
  });
}

class Training final : public TrainingBackend {
 public:
  explicit Training(Machine& machine) : machine_(machine), vectors_(machine.vectors) {}

  void normalize_gradient(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                          const Tensor& gradient, const Tensor& grad_x,
                          const Tensor& gain_terms) override {
    for_each_row(x, [&](int64_t i) {
      for (int64_t j = 0; j < x.columns(); j += gain.columns()) {
        normalize_run_gradient(kind, epsilon, x.row<float>(i) + j, gain.row<float>(0),
                               gradient.row<float>(i) + j, gain.columns(), grad_x.row<float>(i) + j,
                               gain_terms.row<float>(i) + j);
      }
    });
  }

  void activate_gradient(Activation activation, const Tensor& x, const Tensor& multiplier,
                         const Tensor& gradient, const Tensor& grad_x,
                         const Tensor& grad_multiplier) override {
    for_each_row(x, [&](int64_t i) {
      activate_row_gradient(activation, x.row<float>(i), row_or_null(multiplier, i),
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
      softmax_row_gradient(1 / total, scale, end - begin, seen, gradient.row<float>(i) + begin);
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
      return squared_row_norm(x.row<float>(i), row_or_null<int8_t>(mask, i), x.columns());
    });
  }

  void optimizer_step(const OptimizerStep& update, const Tensor& gradient, const Tensor& mask,
                      const OptimizerTensors& state) override {
    for_each_row(gradient, [&](int64_t i) {
      step_row(update, gradient.row<float>(i), row_or_null<int8_t>(mask, i), gradient.columns(),
               state.weights.row<float>(i), row_or_null(state.first, i),
               row_or_null(state.second, i));
    });
  }

  void tune_rounding(const Tensor& gradient, float rate, const LearnedRounding& state) override {
    for_each_index(state.clips.rows(),
                   grain_for(state.params.group_shape.rows * state.weights.columns()),
                   [&](int64_t scale_row) { tune_scale_row(gradient, rate, state, scale_row); });
  }

 private:
  Machine& machine_;
  const VectorKernels& vectors_;
};

std::unique_ptr<TrainingBackend> make_training_backend(Machine& machine) {
  return std::make_unique<Training>(machine);
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {
HWY_EXPORT(make_training_backend);
std::unique_ptr<TrainingBackend> make_training_backend(Machine& machine) {
  return HWY_DYNAMIC_DISPATCH(make_training_backend)(machine);
}
}  // namespace burnish::cpu
#endif
