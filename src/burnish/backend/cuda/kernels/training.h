#pragma once

#include "backend/cuda/kernels/layers.h"
#include "backend/cuda/kernels/logits.h"
#include "backend/cuda/kernels/totals.h"

namespace burnish::cuda {

BURNISH_DEVICE void run(const NormalizeGradient& kernel) {
  const Member member(kernel.teams);
  const int lanes = kernel.teams.lanes;
  const int width = kernel.gain.columns;
  const Chunk whole{kernel.runs_in_row.quotient(member.item),
                    kernel.runs_in_row.remainder(member.item) * width, width};
  const float* x = kernel.x.at(whole);
  const float* gradient = kernel.gradient.at(whole);
  const auto average = [&](auto term) {
    return team_sum(member.lane, lanes, 0, width, term) / static_cast<float>(width);
  };
  const bool centres = kernel.kind == NormKind::kLayer;
  const float mean = centres ? average([&](int j) { return x[j]; }) : 0;
  const float variance = average([&](int j) { return (x[j] - mean) * (x[j] - mean); });
  const float factor = 1 / std::sqrt(variance + kernel.epsilon);
  const auto unit = [&](int j) { return (x[j] - mean) * factor; };
  const auto grad_unit = [&](int j) { return gradient[j] * kernel.gain.row(0)[j]; };
  const float along = average([&](int j) { return grad_unit(j) * unit(j); });
  const float shift = centres ? average(grad_unit) : 0;
  for (int j = member.lane; j < width && member.writes; j += lanes) {
    kernel.grad_x.at(whole)[j] = (grad_unit(j) - shift - unit(j) * along) * factor;
    kernel.gain_terms.at(whole)[j] = gradient[j] * unit(j);
  }
}

BURNISH_DEVICE float activation_slope(Activation activation, float x) {
  constexpr float kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  const float limit = activation.limit;
  const float value = activated(activation, x);
  switch (activation.kind) {
    case Activation::kRelu: return x > 0 ? 1 : 0;
    case Activation::kIdentity: return 1;
    case Activation::kSigmoid: return value * (1 - value);
    case Activation::kSoftCap: return 1 - value * value / (limit * limit);
    case Activation::kClamp: return std::fabs(x) > limit ? 0 : 1;
    case Activation::kReluSquared: return x < 0 ? 0 : 2 * x;
    case Activation::kReciprocal: return -value * value;
    case Activation::kSignedRoot: return std::fabs(x) < limit ? 0 : 0.5F / std::fabs(value);
    case Activation::kSoftplus: return activated(Activation::kSigmoid, x);
    case Activation::kExp: return x > Activation::kMaxExponent ? 0 : value;
    case Activation::kGelu:
      return std::erfc(-x / std::numbers::sqrt2_v<float>) / 2 + x * kPeak * std::exp(-x * x / 2);
    default: break;
  }
  // The remaining activations have the form x * sigmoid(linear + cubic).
  const bool capped = activation.kind == Activation::kCappedSwish;
  if ((capped || activation.kind == Activation::kSiluOfCapped) && x > limit) return 0;
  if (activation.kind == Activation::kCappedSilu && value == limit) return 0;
  const bool silu = activation.kind != Activation::kGeluTanh;
  const float linear = x * (capped ? Activation::kSwishGain : (silu ? 1 : 4 * kPeak));
  const float cubic = silu ? 0 : 0.044715F * x * x * linear;
  const float gate = 1 / (1 + std::exp(-linear - cubic));
  return gate + gate * (1 - gate) * (linear + 3 * cubic);
}

BURNISH_DEVICE void run(const ActivateGradient& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  const Floats<4> x = floats_at(kernel.x, chunk);
  const Floats<4> gradient = floats_at(kernel.gradient, chunk);
  Floats<4> grad_x =
      gradient * map(x, [&](float own) { return activation_slope(kernel.activation, own); });
  if (kernel.multiplier.defined()) {
    grad_x = grad_x * floats_at(kernel.multiplier, chunk);
    write(gradient * map(x, [&](float own) { return activated(kernel.activation, own); }),
          chunk.size, kernel.grad_multiplier.at(chunk));
  }
  write(grad_x, chunk.size, kernel.grad_x.at(chunk));
}

BURNISH_DEVICE void run(const SoftmaxGradient& kernel) {
  const Member member(kernel.teams);
  const int lanes = kernel.teams.lanes;
  // A team past the last row must read nothing, because another team is writing that row.
  const int begin = kernel.attention_mask.begin(member.item);
  const int end = member.writes ? kernel.attention_mask.end(member.item) : begin;
  float* scores = kernel.scores.row(member.item);
  float* gradient = kernel.gradient.row(member.item);
  const auto score = [&](int j) {
    return scores[j] * kernel.scale + kernel.bias.slope * static_cast<float>(j + 1 - end);
  };
  const float top =
      team_sum<Peak>(member.lane, lanes, begin, end, [&](int j) { return Peak{score(j)}; }).value;
  const auto weight = [&](int j) { return std::exp(score(j) - top); };
  const float unit =
      1 / (team_sum(member.lane, lanes, begin, end, weight) + std::exp(kernel.bias.sink - top));
  const float mean = unit * team_sum(member.lane, lanes, begin, end,
                                     [&](int j) { return weight(j) * gradient[j]; });
  for (int j = member.lane; j < kernel.scores.columns && member.writes; j += lanes) {
    const float share = j >= begin && j < end ? weight(j) * unit : 0;
    scores[j] = share;
    gradient[j] = share * kernel.scale * (gradient[j] - mean);
  }
}

BURNISH_DEVICE void run(const PredictionGradient& kernel) {
  const int row = block_index();
  const int size = kernel.logits.columns;
  const bool certain = !kernel.reference.defined();
  const Softmax q(kernel.logits.row(row), size);
  const Softmax p = certain ? q : Softmax(kernel.reference.row(row), size);
  const double own_unit = 1 / q.total;
  const double other_unit = 1 / p.total;
  for (int j = thread_index(); j < size; j += kBlock) {
    const double share = certain ? (j == kernel.targets[row] ? 1 : 0) : p.weight(j) * other_unit;
    kernel.out.row(row)[j] = kernel.weight * static_cast<float>(q.weight(j) * own_unit - share);
  }
}

BURNISH_DEVICE void run(const ScatterAddRows& kernel, int index) {
  const auto [target, column, size] = kernel.chunks[index];
  const Chunk to{kernel.rows[kernel.order[kernel.starts[target]]], column, size};
  Floats<4> sums = floats_at(kernel.out, to);
  for (int i = kernel.starts[target]; i < kernel.starts[target + 1]; ++i)
    sums = sums + floats_at(kernel.x, {kernel.order[i], column, size});
  write(sums, size, kernel.out.at(to));
}

BURNISH_DEVICE void run(const SquaredNorm& kernel) {
  write_block_total(kernel, [&](Chunk chunk) {
    const Floats<4> values = floats_at(kernel.x, chunk);
    const Codes<4> kept = kernel.mask.defined() ? read<4>(kernel.mask.at<int8_t>(chunk), chunk.size)
                                                : Codes<4>{1, 1, 1, 1};
    float sum = 0;
    BURNISH_UNROLL
    for (int i = 0; i < 4; ++i) sum += kept[i] != 0 ? values[i] * values[i] : 0;
    return double{sum};
  });
}

BURNISH_DEVICE void run(const ApplyOptimizerStep& kernel, int index) {
  const Chunk own = kernel.chunks[index];
  const OptimizerStep& update = kernel.update;
  const bool kept = !kernel.mask.defined() || *kernel.mask.at<int8_t>(own) != 0;
  const auto moved = [&](const Matrix& moment, float old_share, float term) {
    return *moment.at(own) = kept ? std::fma(*moment.at(own), old_share, term) : 0;
  };
  const float weight = *kernel.weights.at(own);
  const float g = *kernel.gradient.at(own) * update.gradient_factor + weight * update.penalty;
  float step =
      kernel.first.defined() ? moved(kernel.first, update.first_decay, update.first_gain * g) : g;
  if (update.nesterov) step = g + update.first_decay * step;
  if (kernel.second.defined()) {
    const float second = moved(kernel.second, update.second_decay, update.second_gain * g * g);
    step /= std::sqrt(second) * update.second_correction + update.epsilon;
  }
  *kernel.weights.at(own) = kept ? weight * update.retention - update.rate * step : 0;
}

BURNISH_DEVICE void run(const TuneRounding& kernel) {
  const GroupView view(kernel.tiling, kernel.weights);
  const QuantParamsView& out = kernel.params;
  const Grid grid = out.format.grid;
  const Clipping clipping{out.format, kernel.dtype, view.range()};
  Clips* const stored_clips = kernel.clips.row<Clips>(view.scale_row) + view.group;
  Clips clips = view.member.writes ? *stored_clips : Clips();
  GroupParams group_params = clipping.group_params(clips);
  // Calls `visit(element, weight / scale, offset, point)` for each of this thread's elements.
  const auto for_each_value = [&](auto visit) {
    if (!view.member.writes) return;
    view.for_each_chunk([&](const Floats<16>& /*values*/, Chunk chunk) {
      for (Chunk own = chunk; own.column < chunk.column + chunk.size; ++own.column) {
        const float quotient = *kernel.weights.at(own) / group_params.scale;
        float& offset = *kernel.offsets.at(own);
        visit(own, quotient, offset,
              grid.nearest(quotient + offset, {1, group_params.zero}, DType::kF32) -
                  group_params.zero);
      }
    });
  };
  if (kernel.gradient.defined()) {
    GroupParamsGradient grad;
    for_each_value([&](Chunk own, float quotient, float& offset, float point) {
      const float g = *kernel.gradient.at(own);
      const float steps = quotient + offset + group_params.zero;
      const bool inside =
          steps >= grid.min() - clipping.margin() && steps <= grid.max() + clipping.margin();
      grad += {g * (point - (inside ? quotient : 0)), inside ? 0 : -g * group_params.scale};
      if (inside && !(kernel.keeps_zeros && quotient == 0))
        offset -= kernel.rate * sign_of(g) * sign_of(group_params.scale);
    });
    clips = clipping.step(clips, team_total(grad, kernel.tiling.teams.lanes), kernel.rate);
    group_params = clipping.group_params(clips);
    if (view.leads()) *stored_clips = clips;
  }
  for_each_value([&](Chunk own, float /*quotient*/, float& /*offset*/, float point) {
    *kernel.rounded.at(own) = point * group_params.scale;
  });
  if (view.leads()) out.set(view.scale_row, view.group, clipping.stored(clips));
}

}  // namespace burnish::cuda
