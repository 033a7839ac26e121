#pragma once

#include <numbers>

#include "backend/cuda/kernels/teams.h"
#include "backend/cuda/kernels/weights.h"

namespace burnish::cuda {

template <size_t N, typename Combine>
BURNISH_DEVICE std::array<float, N> zip(std::array<float, N> a, const std::array<float, N>& b,
                                        Combine combine) {
  BURNISH_UNROLL
  for (size_t i = 0; i < N; ++i) a[i] = combine(a[i], b[i]);
  return a;
}
BURNISH_DEVICE Floats<4> operator+(const Floats<4>& a, const Floats<4>& b) {
  return zip(a, b, std::plus<>());
}
BURNISH_DEVICE Floats<4> operator-(const Floats<4>& a, const Floats<4>& b) {
  return zip(a, b, std::minus<>());
}
BURNISH_DEVICE Floats<4> operator*(const Floats<4>& a, const Floats<4>& b) {
  return zip(a, b, std::multiplies<>());
}

BURNISH_DEVICE Floats<4> floats_at(const Matrix& x, Chunk chunk) {
  return read<4>(x.at(chunk), chunk.size);
}

BURNISH_DEVICE void run(const Scale& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  const float factor = kernel.rows != nullptr ? kernel.rows[chunk.row] : 1;
  Floats<4> values = map(floats_at(kernel.x, chunk), [&](float x) { return x * factor; });
  if (kernel.columns != nullptr)
    values = values * read<4>(kernel.columns + chunk.column, chunk.size);
  write(values, chunk.size, kernel.out.at(chunk));
}

BURNISH_DEVICE void run(const Butterflies& kernel, int index) {
  constexpr int kRadix = Butterflies::kMaxRadix;
  const Chunk own = kernel.chunks[index];
  const int low = own.column & (kernel.gap - 1);
  const Chunk first{own.row, (own.column - low) * kernel.radix + low, kernel.radix};
  const int64_t gap = kernel.gap;
  Floats<kRadix> values;
  if (gap == 1) {
    values = read<kRadix>(kernel.x.at(first), kernel.radix);
  } else {
    BURNISH_UNROLL
    for (int i = 0; i < kRadix; ++i) values[i] = i < kernel.radix ? kernel.x.at(first)[i * gap] : 0;
  }
  // Rounds past the radix add only zeros to the values that are written.
  BURNISH_UNROLL
  for (int round = 0; 1 << round < kRadix; ++round) {
    const Floats<kRadix> last = values;
    BURNISH_UNROLL
    for (int i = 0; i < kRadix; ++i)
      values[i] = last[i ^ (1 << round)] + ((i >> round) % 2 == 0 ? last[i] : -last[i]);
  }
  values = map(values, [&](float x) { return x * kernel.factor; });
  if (gap == 1) return write(values, kernel.radix, kernel.out.at(first));
  BURNISH_UNROLL
  for (int i = 0; i < kRadix; ++i) {
    if (i < kernel.radix) kernel.out.at(first)[i * gap] = values[i];
  }
}

BURNISH_DEVICE void run(const Add& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  write(floats_at(kernel.a, chunk) + floats_at(kernel.b, chunk), chunk.size, kernel.out.at(chunk));
}

BURNISH_DEVICE void run(const Normalize& kernel) {
  const Member member(kernel.teams);
  const int lanes = kernel.teams.lanes;
  const int width = kernel.gain.columns;
  const Chunk whole{kernel.runs_in_row.quotient(member.item),
                    kernel.runs_in_row.remainder(member.item) * width, width};
  const float* x = kernel.x.at(whole);
  const auto average = [&](auto term) {
    float sum = 0;
    for (int j = 4 * member.lane; j < width; j += 4 * lanes) {
      const Floats<4> values = read<4>(x + j, width - j);
      BURNISH_UNROLL
      for (int i = 0; i < 4; ++i) sum += j + i < width ? term(values[i]) : 0;
    }
    return team_total(sum, lanes) / static_cast<float>(width);
  };
  const float mean = kernel.kind == NormKind::kRms ? 0 : average([](float value) { return value; });
  const float factor =
      1 / std::sqrt(average([&](float value) { return (value - mean) * (value - mean); }) +
                    kernel.epsilon);
  for (int j = 4 * member.lane; j < width && member.writes; j += 4 * lanes) {
    const Chunk chunk{0, j, width - j};
    Floats<4> values =
        map(read<4>(x + j, chunk.size), [&](float value) { return (value - mean) * factor; }) *
        floats_at(kernel.gain, chunk);
    if (kernel.bias.defined()) values = values + floats_at(kernel.bias, chunk);
    write(values, chunk.size, kernel.out.at(whole) + j);
  }
}

BURNISH_DEVICE float activated(Activation activation, float x) {
  constexpr float kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const float limit = activation.limit;
  switch (activation.kind) {
    case Activation::kSilu: return x / (1 + std::exp(-x));
    case Activation::kGelu: return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<float>);
    case Activation::kGeluTanh:
      return x / (1 + std::exp(-2 * kRootOfTwoOverPi * (x + 0.044715F * x * x * x)));
    case Activation::kIdentity: return x;
    case Activation::kSigmoid: return 1 / (1 + std::exp(-x));
    case Activation::kSoftCap: return limit * std::tanh(x / limit);
    case Activation::kClamp: return std::fmin(std::fmax(x, -limit), limit) + activation.shift;
    case Activation::kCappedSwish:
      return std::fmin(x, limit) / (1 + std::exp(-Activation::kSwishGain * std::fmin(x, limit)));
    case Activation::kCappedSilu: return std::fmin(x / (1 + std::exp(-x)), limit);
    case Activation::kSiluOfCapped:
      return x > limit ? limit / (1 + std::exp(-limit)) : x / (1 + std::exp(-x));
    case Activation::kReciprocal: return 1 / (x + activation.shift);
    case Activation::kSignedRoot:
      return x == 0 ? 0 : std::copysign(std::sqrt(std::fmax(std::fabs(x), limit)), x);
    case Activation::kReluSquared: return x < 0 ? 0 : x * x;
    case Activation::kSoftplus: return std::fmax(x, 0.0F) + std::log1p(std::exp(-std::fabs(x)));
    case Activation::kExp:
      return x < Activation::kMinExponent ? 0 : std::exp(std::fmin(x, Activation::kMaxExponent));
    case Activation::kRelu: break;
  }
  return std::max(x, 0.0F);
}

BURNISH_DEVICE void run(const Activate& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  const Floats<4> multiplier =
      kernel.multiplier.defined() ? floats_at(kernel.multiplier, chunk) : Floats<4>{1, 1, 1, 1};
  const Floats<4> values =
      map(floats_at(kernel.x, chunk), [&](float x) { return activated(kernel.activation, x); });
  write(values * multiplier, chunk.size, kernel.out.at(chunk));
}

BURNISH_DEVICE void run(const Rotate& kernel, int index) {
  const Chunk own = kernel.chunks[index];
  const int half = kernel.chunks.columns;
  const auto shifted = [&](int columns) {
    return Chunk{kernel.heads.quotient(own.row), columns + own.column, own.size};
  };
  const auto head = static_cast<int>(kernel.heads.remainder(own.row) * kernel.shape.head_dim +
                                     kernel.shape.start);
  const Floats<4> cosines = floats_at(kernel.rotation, shifted(0));
  const Floats<4> sines = floats_at(kernel.rotation, shifted(half));
  if (kernel.shape.interleaved) {
    const Chunk pairs{shifted(0).row, head + 2 * own.column, 2 * own.size};
    const Floats<8> x = read<8>(kernel.x.at(pairs), pairs.size);
    Floats<8> rotated;
    BURNISH_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      rotated[2 * i] = x[2 * i] * cosines[i] - x[2 * i + 1] * sines[i];
      rotated[2 * i + 1] = x[2 * i + 1] * cosines[i] + x[2 * i] * sines[i];
    }
    return write(rotated, pairs.size, kernel.out.at(pairs));
  }
  const Floats<4> first = floats_at(kernel.x, shifted(head));
  const Floats<4> second = floats_at(kernel.x, shifted(head + half));
  write(first * cosines - second * sines, own.size, kernel.out.at(shifted(head)));
  write(second * cosines + first * sines, own.size, kernel.out.at(shifted(head + half)));
}

BURNISH_DEVICE void run(const Recurrence& kernel) {
  constexpr int kLanes = Recurrence::kLanes;
  constexpr int kShare = kMaxHeadDim / kLanes;
  const Member member(kernel.teams);
  const RecurrenceShape& shape = kernel.shape;
  const auto head = static_cast<int>(member.item / shape.value_dim);
  const auto column = static_cast<int>(member.item % shape.value_dim);
  const auto first = static_cast<int>(shape.key_head(head) * shape.key_dim);
  const auto top = static_cast<int>(head * shape.key_dim);
  const auto size = static_cast<int>(shape.key_dim);
  const auto for_each_own = [&](auto visit) {
    BURNISH_UNROLL
    for (int i = 0; i < kShare; ++i) {
      if (i * kLanes + member.lane < size) visit(i, i * kLanes + member.lane);
    }
  };
  Floats<kShare> state = {};
  for_each_own([&](int i, int k) { state[i] = kernel.state.row(top + k)[column]; });
  for (int token = 0; token < kernel.out.rows; ++token) {
    const float* decays = kernel.decays.row(token) + shape.decay_index(head, 0, column);
    const float strength = kernel.strengths.row(token)[head];
    const float value = kernel.values.row(token)[member.item];
    Floats<kShare> key = {};
    Floats<kShare> query = {};
    float recalled = 0;
    for_each_own([&](int i, int k) {
      key[i] = kernel.keys.row(token)[first + k];
      query[i] = kernel.queries.row(token)[first + k];
      state[i] *= decays[shape.decays == RecurrenceShape::kPerKeyChannel ? k : 0];
      recalled = std::fma(key[i], state[i], recalled);
    });
    const float residual = shape.delta_rule ? value - team_total(recalled, kLanes) : value;
    const float delta = strength * residual;
    float result = 0;
    BURNISH_UNROLL
    for (int i = 0; i < kShare; ++i) {
      state[i] = std::fma(key[i], delta, state[i]);
      result = std::fma(query[i], state[i], result);
    }
    result = team_total(result, kLanes);
    if (!member.writes || member.lane != 0) continue;
    kernel.out.row(token)[member.item] = result;
    if (kernel.residuals.defined()) kernel.residuals.row(token)[member.item] = residual;
  }
  if (member.writes)
    for_each_own([&](int i, int k) { kernel.state.row(top + k)[column] = state[i]; });
}

BURNISH_DEVICE void run(const Convolve& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  const auto in_row = [&](int row) { return Chunk{row, chunk.column, chunk.size}; };
  Floats<4> sum = kernel.bias.defined() ? floats_at(kernel.bias, in_row(0)) : Floats<4>{};
  for (int tap = 0; tap < kernel.taps.rows; ++tap)
    sum = sum + floats_at(kernel.taps, in_row(tap)) * floats_at(kernel.x, in_row(chunk.row + tap));
  write(sum, chunk.size, kernel.out.at(chunk));
}

BURNISH_DEVICE void run(const MixRuns& kernel, int index) {
  const Chunk element = kernel.chunks[index];
  const int inputs = kernel.width.quotient(kernel.x.columns);
  const int own = kernel.width.quotient(element.column);
  const int64_t step = kernel.transposed ? kernel.width.quotient(kernel.out.columns) : 1;
  const float* weights = kernel.weights.row(element.row) + (kernel.transposed ? own : own * inputs);
  const float* x = kernel.x.row(element.row) + kernel.width.remainder(element.column);
  float sum = 0;
  for (int k = 0; k < inputs; ++k)
    sum = std::fma(weights[k * step], x[int64_t{k} * kernel.width.value()], sum);
  *kernel.out.at(element) = sum;
}

BURNISH_DEVICE void run(const DotRuns& kernel) {
  const Member member(kernel.teams);
  const Chunk element = kernel.elements[member.item];
  const int64_t width = kernel.width;
  const float* a = kernel.a.row(element.row) + kernel.runs_of_b.quotient(element.column) * width;
  const float* b = kernel.b.row(element.row) + kernel.runs_of_b.remainder(element.column) * width;
  float sum = 0;
  for (int j = member.lane; j < kernel.width; j += kernel.teams.lanes)
    sum = std::fma(a[j], b[j], sum);
  sum = team_total(sum, kernel.teams.lanes);
  if (member.writes && member.lane == 0) *kernel.out.at(element) = sum;
}

BURNISH_DEVICE void run(const ReduceRuns& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  const int width = kernel.chunks.columns;
  Floats<4> total = floats_at(kernel.x, chunk);
  for (int start = width; start < kernel.x.columns; start += width) {
    const Floats<4> next = read<4>(kernel.x.at(chunk) + start, chunk.size);
    BURNISH_UNROLL
    for (int i = 0; i < 4; ++i)
      total[i] =
          kernel.reduction == Reduction::kSum ? total[i] + next[i] : std::fmax(total[i], next[i]);
  }
  for (int start = 0; start < kernel.x.columns; start += width)
    write(total, chunk.size, kernel.out.at(chunk) + start);
}

BURNISH_DEVICE void run(const NarrowLinear& kernel) {
  const Member member(kernel.teams);
  const Matrix& x = kernel.x;
  Floats<NarrowLinear::kMaxTokens> sums = {};
  for (int column = 8 * member.lane; column < x.columns; column += 8 * kWarp) {
    const int size = std::min(8, x.columns - column);
    const Floats<8> weights = load<8>(kernel.weight, {member.item, column, size});
    BURNISH_UNROLL
    for (int token = 0; token < NarrowLinear::kMaxTokens; ++token) {
      if (token >= x.rows) continue;
      const Floats<8> inputs = read<8>(x.row(token) + column, size);
      BURNISH_UNROLL
      for (int i = 0; i < 8; ++i) {
        if (i < size) sums[token] = std::fma(weights[i], inputs[i], sums[token]);
      }
    }
  }
  BURNISH_UNROLL
  for (int token = 0; token < NarrowLinear::kMaxTokens; ++token) {
    if (token >= x.rows) continue;
    const float sum = team_total(sums[token], kWarp);
    if (!member.writes || member.lane > 0) continue;
    kernel.out.row(token)[member.item] =
        sum + (kernel.bias.defined() ? kernel.bias.row(0)[member.item] : 0);
  }
}

}  // namespace burnish::cuda
