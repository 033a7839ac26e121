#include "backend/reference/plain.h"
#include "backend/training_backend.h"

namespace burnish::reference {
namespace {

bool keeps(const Tensor& mask, int64_t row, int64_t column) {
  return !mask.defined() || mask.row<int8_t>(row)[column] != 0;
}

// A central difference in double is exact enough, and independent of the kernels' formulas.
double slope(Activation activation, double x) {
  constexpr double kStep = 1e-6;
  if (activation.kind == Activation::kRelu) return x > 0 ? 1 : 0;
  return (apply(activation, x + kStep) - apply(activation, x - kStep)) / (2 * kStep);
}

void tune_group(const Tensor& gradient, float rate, const LearnedRounding& state, int64_t scale_row,
                int64_t group) {
  const QuantParams& out = state.params;
  const Grid& grid = out.grid;
  const auto own = [&](const Tensor& x) { return out.group_shape.of(x, scale_row, group); };
  const Tensor weights = own(state.weights);
  const Tensor offsets = own(state.offsets);
  Clipping clipping{out.format(), state.dtype, {}};
  for_each_element(weights, [&](int64_t i, int64_t j) {
    clipping.range += {at(weights, i, j), at(weights, i, j)};
  });
  Clips& clips = state.clips.row<Clips>(scale_row)[group];
  GroupParams group_params = clipping.group_params(clips);
  const auto steps_at = [&](int64_t i, int64_t j) {
    return at(weights, i, j) / group_params.scale + at(offsets, i, j);
  };
  const auto point_at = [&](int64_t i, int64_t j) {
    return grid.nearest(steps_at(i, j), {1, group_params.zero}, DType::kF32) - group_params.zero;
  };
  if (gradient.defined()) {
    const Tensor slopes = own(gradient);
    GroupParamsGradient grad;
    for_each_element(weights, [&](int64_t i, int64_t j) {
      const float steps = steps_at(i, j) + group_params.zero;
      const float g = at(slopes, i, j);
      if (steps < grid.min() - clipping.margin() || steps > grid.max() + clipping.margin()) {
        grad += {g * point_at(i, j), -g * group_params.scale};
        return;
      }
      grad += {g * (point_at(i, j) - at(weights, i, j) / group_params.scale), 0};
      if (state.keeps_zeros && at(weights, i, j) == 0) return;
      at(offsets, i, j) -= rate * sign_of(g) * sign_of(group_params.scale);
    });
    clips = clipping.step(clips, grad, rate);
    group_params = clipping.group_params(clips);
  }
  out.set(scale_row, group, clipping.stored(clips));
  const Tensor rounded = own(state.rounded);
  for_each_element(weights, [&](int64_t i, int64_t j) {
    at(rounded, i, j) = point_at(i, j) * group_params.scale;
  });
}

class Training final : public TrainingBackend {
 public:
  void normalize_gradient(NormKind kind, float epsilon, const Tensor& x, const Tensor& gain,
                          const Tensor& gradient, const Tensor& grad_x,
                          const Tensor& gain_terms) override {
    const int64_t width = gain.columns();
    const auto average = [&](auto term) { return sum(width, term) / static_cast<double>(width); };
    for_each_element(x, [&](int64_t i, int64_t j) {
      const int64_t own = j % width;
      const float* run = &at(x, i, j - own);
      const bool centres = kind == NormKind::kLayer;
      const double mean = centres ? average([&](int64_t k) { return run[k]; }) : 0;
      const double deviation =
          std::sqrt(average([&](int64_t k) { return std::pow(run[k] - mean, 2); }) + epsilon);
      const auto unit = [&](int64_t k) { return (run[k] - mean) / deviation; };
      const auto grad_unit = [&](int64_t k) {
        return at(gradient, i, j - own + k) * at(gain, 0, k);
      };
      const double along = average([&](int64_t k) { return grad_unit(k) * unit(k); });
      at(grad_x, i, j) = static_cast<float>(
          (grad_unit(own) - (centres ? average(grad_unit) : 0) - unit(own) * along) / deviation);
      at(gain_terms, i, j) = static_cast<float>(at(gradient, i, j) * unit(own));
    });
  }

  void activate_gradient(Activation activation, const Tensor& x, const Tensor& multiplier,
                         const Tensor& gradient, const Tensor& grad_x,
                         const Tensor& grad_multiplier) override {
    for_each_element(x, [&](int64_t i, int64_t j) {
      const double g = at(gradient, i, j);
      at(grad_x, i, j) = static_cast<float>(g * slope(activation, at(x, i, j)) *
                                            (multiplier.defined() ? at(multiplier, i, j) : 1));
      if (!multiplier.defined()) return;
      at(grad_multiplier, i, j) = static_cast<float>(g * apply(activation, at(x, i, j)));
    });
  }

  void softmax_gradient(AttentionMask attention_mask, float scale, HeadBias bias,
                        const Tensor& scores, const Tensor& gradient) override {
    for (int i = 0; i < scores.rows(); ++i) {
      std::vector<double> p = row_of(scores, i);
      for (int j = 0; j < std::ssize(p); ++j) {
        p[j] = j >= attention_mask.begin(i) && j < attention_mask.end(i)
                   ? scale * p[j] - double{bias.slope} * (attention_mask.end(i) - 1 - j)
                   : -HUGE_VAL;
      }
      p.push_back(bias.sink);
      p = log_softmax(p);
      p.pop_back();
      for (double& weight : p) weight = std::exp(weight);
      const double mean = sum(std::ssize(p), [&](int64_t j) { return p[j] * at(gradient, i, j); });
      for (int j = 0; j < std::ssize(p); ++j) {
        at(scores, i, j) = static_cast<float>(p[j]);
        at(gradient, i, j) = static_cast<float>(scale * p[j] * (at(gradient, i, j) - mean));
      }
    }
  }

  void prediction_gradient(const Tensor& logits, const Tensor& reference,
                           std::span<const int32_t> targets, float weight,
                           const Tensor& out) override {
    for (int64_t i = 0; i < logits.rows(); ++i) {
      const std::vector<double> q = log_softmax(row_of(logits, i));
      std::vector<double> p(q.size(), -HUGE_VAL);
      if (reference.defined()) {
        p = log_softmax(row_of(reference, i));
      } else {
        p[targets[i]] = 0;
      }
      for (int64_t j = 0; j < logits.columns(); ++j) {
        at(out, i, j) = static_cast<float>(weight * (std::exp(q[j]) - std::exp(p[j])));
      }
    }
  }

  void scatter_add_rows(const Tensor& x, std::span<const int32_t> rows,
                        const Tensor& out) override {
    for_each_element(x, [&](int64_t i, int64_t j) { at(out, rows[i], j) += at(x, i, j); });
  }

  double squared_norm(const Tensor& x, const Tensor& mask) override {
    double total = 0;
    for_each_element(x, [&](int64_t i, int64_t j) {
      if (keeps(mask, i, j)) total += std::pow(at(x, i, j), 2);
    });
    return total;
  }

  void optimizer_step(const OptimizerStep& update, const Tensor& gradient, const Tensor& mask,
                      const OptimizerTensors& state) override {
    for_each_element(gradient, [&](int64_t i, int64_t j) {
      const auto set = [&](const Tensor& x, double value) {
        at(x, i, j) = keeps(mask, i, j) ? static_cast<float>(value) : 0;
        return value;
      };
      const double weight = at(state.weights, i, j);
      const double g = update.gradient_factor * at(gradient, i, j) + update.penalty * weight;
      double step = g;
      if (state.first.defined()) {
        step = set(state.first, update.first_decay * at(state.first, i, j) + update.first_gain * g);
        if (update.nesterov) step = g + update.first_decay * step;
      }
      if (state.second.defined()) {
        const double second = set(state.second, update.second_decay * at(state.second, i, j) +
                                                    update.second_gain * g * g);
        step /= std::sqrt(second) * update.second_correction + update.epsilon;
      }
      set(state.weights, update.retention * weight - update.rate * step);
    });
  }

  void tune_rounding(const Tensor& gradient, float rate, const LearnedRounding& state) override {
    for_each_element(state.params.scales, [&](int64_t scale_row, int64_t group) {
      tune_group(gradient, rate, state, scale_row, group);
    });
  }
};

}  // namespace

TrainingBackend& training_backend() {
  static Training backend;
  return backend;
}

}  // namespace burnish::reference
