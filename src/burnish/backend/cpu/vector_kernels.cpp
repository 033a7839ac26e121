#include "backend/cpu/vector_kernels.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/vector_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/activations-inl.h"
#include "backend/cpu/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

void widen(DType dtype, const void* x, int64_t size, float* out) {
  const auto convert = [&](auto type) HWY_ATTR {
    for_each_vector(size, [&](int64_t i, int64_t n)
                              HWY_ATTR { store(load_values(type, x, i, n), out + i, n); });
  };
  if (dtype == DType::kF8E4M3) return convert(Element<DType::kF8E4M3>());
  with_weight_type(dtype, convert);
}

void narrow(const float* x, int64_t size, DType dtype, void* out) {
  with_weight_type(dtype, [&](auto type) HWY_ATTR {
    for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
      store_values(type, round_to(type, load(x + i, n)), out, i, n);
    });
  });
}

void look_up(const float* table, const int8_t* indices, int64_t size, float* out) {
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    store(hn::GatherIndex(kFloats, table, hn::PromoteTo(kInts, load(indices + i, n))), out + i, n);
  });
}

// Whether no element has all the bits of `mask` set.
template <typename Bits>
bool none_has(const void* elements, int64_t size, Bits mask) {
  constexpr hn::ScalableTag<Bits> kBits;
  constexpr int64_t kStep = hn::MaxLanes(kBits);
  const auto* x = static_cast<const Bits*>(elements);
  const auto masks = hn::Set(kBits, mask);
  auto largest = hn::Zero(kBits);
  int64_t i = 0;
  for (; i + kStep <= size; i += kStep) {
    largest = hn::Max(largest, hn::And(hn::LoadU(kBits, x + i), masks));
  }
  return hn::AllFalse(kBits, hn::Eq(largest, masks)) &&
         std::none_of(x + i, x + size, [&](Bits bits) { return (bits & mask) == mask; });
}

bool all_finite(DType dtype, const void* x, int64_t size) {
  if (dtype == DType::kF32) return none_has<int32_t>(x, size, 0x7f800000);
  if (dtype == DType::kF8E4M3) return none_has<uint8_t>(x, size, 0x7f);
  return none_has<int16_t>(x, size, dtype == DType::kBF16 ? 0x7f80 : 0x7c00);
}

float dot(const float* a, const float* b, int64_t size) {
  // Four sums hide the latency of the multiply-add.
  Floats sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  int64_t done = 0;
  for (; done + 4 * kLanes <= size; done += 4 * kLanes) {
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      sums[k] = hn::MulAdd(load(a + done + k * kLanes), load(b + done + k * kLanes), sums[k]);
    }
  }
  Floats total = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
  for_each_vector(size - done, [&](int64_t i, int64_t n) HWY_ATTR {
    total = hn::MulAdd(load(a + done + i, n), load(b + done + i, n), total);
  });
  return sum_of(total);
}

Difference difference(const float* a, const float* b, int64_t size) {
  Floats error = splat(0);
  Floats norm = splat(0);
  Floats largest = splat(0);
  size_t equal = 0;
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats values = load(a + i, n);
    const Floats gap = hn::Abs(hn::Sub(values, load(b + i, n)));
    error = hn::MulAdd(gap, gap, error);
    norm = hn::MulAdd(values, values, norm);
    largest = hn::Max(largest, gap);
    equal += hn::CountTrue(kFloats, hn::Eq(gap, splat(0)));
  });
  return {sum_of(error), sum_of(norm), max_of(largest),
          round_up(size, kLanes) - static_cast<int64_t>(equal)};
}

void add_scaled(float factor, const float* x, int64_t size, float* out) {
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    store(hn::MulAdd(splat(factor), load(x + i, n), load(out + i, n)), out + i, n);
  });
}

void scale(float factor, int64_t size, float* x) {
  for_each_vector(size, [&](int64_t i, int64_t n)
                            HWY_ATTR { store(hn::Mul(splat(factor), load(x + i, n)), x + i, n); });
}

void summarize_columns(const Tensor& x, const Tensor& out) {
  for_each_vector(x.columns(), [&](int64_t j, int64_t n) HWY_ATTR {
    Floats low = load(x.row<float>(0) + j, n);
    Floats high = low;
    Floats magnitudes = splat(0);
    Floats squares = splat(0);
    for (int64_t i = 0; i < x.rows(); ++i) {
      const Floats values = load(x.row<float>(i) + j, n);
      low = hn::Min(low, values);
      high = hn::Max(high, values);
      magnitudes = hn::Add(magnitudes, hn::Abs(values));
      squares = hn::MulAdd(values, values, squares);
    }
    store(low, out.row<float>(kLeast) + j, n);
    store(high, out.row<float>(kGreatest) + j, n);
    store(magnitudes, out.row<float>(kMagnitudes) + j, n);
    store(squares, out.row<float>(kSquares) + j, n);
  });
}

void scale_columns(const float* x, float factor, const float* column_factors, int64_t size,
                   float* out) {
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats values = hn::Mul(load(x + i, n), splat(factor));
    store(column_factors != nullptr ? hn::Mul(values, load(column_factors + i, n)) : values,
          out + i, n);
  });
}

void hadamard(int64_t block, int64_t count, float* x) {
  int64_t span = 1;
  for (; span < std::min(block, kLanes); span *= 2) {
    const Ints lanes = hn::Iota(kInts, 0);
    const auto partners =
        hn::IndicesFromVec(kFloats, hn::Xor(lanes, splat_int(static_cast<int>(span))));
    const Floats upper = hn::ConvertTo(kFloats, hn::And(lanes, splat_int(static_cast<int>(span))));
    const Floats signs = hn::IfThenElse(hn::Gt(upper, splat(0)), splat(-1), splat(1));
    for_each_vector(count, [&](int64_t i, int64_t n) HWY_ATTR {
      const Floats values = load(x + i, n);
      store(hn::MulAdd(values, signs, hn::TableLookupLanes(values, partners)), x + i, n);
    });
  }
  for (; span < block; span *= 2) {
    for (float* lower = x; lower < x + count; lower += 2 * span) {
      for (int64_t i = 0; i < span; i += kLanes) {
        const Floats a = load(lower + i);
        const Floats b = load(lower + span + i);
        store(hn::Add(a, b), lower + i);
        store(hn::Sub(a, b), lower + span + i);
      }
    }
  }
}

void add(const float* a, const float* b, int64_t size, float* out) {
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    store(hn::Add(load(a + i, n), load(b + i, n)), out + i, n);
  });
}

void normalize(NormKind kind, float epsilon, const float* x, const float* gain, const float* bias,
               int64_t size, float* out) {
  if (kind == NormKind::kLayer) {
    Floats total = splat(0);
    for_each_vector(size,
                    [&](int64_t i, int64_t n) HWY_ATTR { total = hn::Add(total, load(x + i, n)); });
    const Floats mean = splat(sum_of(total) / static_cast<float>(size));
    for_each_vector(size, [&](int64_t i, int64_t n)
                              HWY_ATTR { store(hn::Sub(load(x + i, n), mean), out + i, n); });
    x = out;
  }
  const Floats factor = splat(1 / std::sqrt(dot(x, x, size) / static_cast<float>(size) + epsilon));
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats scaled = hn::Mul(hn::Mul(load(x + i, n), factor), load(gain + i, n));
    store(bias != nullptr ? hn::Add(scaled, load(bias + i, n)) : scaled, out + i, n);
  });
}

HWY_FLATTEN void activate(Activation activation, const float* x, const float* multiplier,
                          int64_t size, float* out) {
  const auto run = [=](Activation known) HWY_ATTR {
    for_each_vector(size, [=](int64_t i, int64_t n) HWY_ATTR {
      const Floats y = curve_of(known, load(x + i, n)).value;
      store(multiplier != nullptr ? hn::Mul(y, load(multiplier + i, n)) : y, out + i, n);
    });
  };
  // SiLU, the usual activation, has its own loop, whose constants stay in registers.
  activation.kind == Activation::kSilu ? run({Activation::kSilu}) : run(activation);
}

void rotate(const float* x, const float* rotation, int64_t size, float* out) {
  const int64_t half = size / 2;
  for_each_vector(half, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats first = load(x + i, n);
    const Floats second = load(x + half + i, n);
    const Floats cosine = load(rotation + i, n);
    const Floats sine = load(rotation + half + i, n);
    store(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), out + i, n);
    store(hn::MulAdd(first, sine, hn::Mul(second, cosine)), out + half + i, n);
  });
}

void rotate_neighbours(const float* x, const float* rotation, int64_t size, float* out) {
  const int64_t half = size / 2;
  int64_t i = 0;
  for (; i + kLanes <= half; i += kLanes) {
    Floats first;
    Floats second;
    hn::LoadInterleaved2(kFloats, x + 2 * i, first, second);
    const Floats cosine = load(rotation + i);
    const Floats sine = load(rotation + half + i);
    hn::StoreInterleaved2(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)),
                          hn::MulAdd(first, sine, hn::Mul(second, cosine)), kFloats, out + 2 * i);
  }
  for (; i < half; ++i) {
    out[2 * i] = x[2 * i] * rotation[i] - x[2 * i + 1] * rotation[half + i];
    out[2 * i + 1] = x[2 * i + 1] * rotation[i] + x[2 * i] * rotation[half + i];
  }
}

void add_alibi_bias(float slope, int64_t size, float* x) {
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats back = hn::Iota(kFloats, static_cast<float>(i + 1 - size));
    store(hn::MulAdd(back, splat(slope), load(x + i, n)), x + i, n);
  });
}

float largest(const float* x, int64_t size) {
  if (size < kLanes) return *std::max_element(x, x + size);
  Floats top = load(x + size - kLanes);  // Overlaps the last whole vector, and covers the rest.
  for (int64_t i = 0; i + kLanes <= size; i += kLanes) top = hn::Max(top, load(x + i));
  return max_of(top);
}

// Returns exp_nonpositive(x) in the first `count` lanes, and zero in the others.
HWY_INLINE Floats exp_first_lanes(Floats x, int64_t count) {
  return count == kLanes ? exp_nonpositive(x)
                         : hn::IfThenElseZero(hn::FirstN(kFloats, count), exp_nonpositive(x));
}

float exponentiate(float factor, const float* x, int64_t size, float* out) {
  const Floats top = splat(largest(x, size));
  Floats total = splat(0);
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats weight = exp_first_lanes(hn::Mul(hn::Sub(load(x + i, n), top), splat(factor)), n);
    total = hn::Add(total, weight);
    store(weight, out + i, n);
  });
  return sum_of(total);
}

int32_t arg_max(const float* x, int64_t size) {
  const float top = largest(x, size);
  int64_t i = 0;
  while (i + kLanes < size && hn::AllFalse(kFloats, hn::Eq(load(x + i), splat(top)))) i += kLanes;
  while (i + 1 < size && x[i] != top) ++i;
  return static_cast<int32_t>(i);
}

// With p and q the logits minus their maxima, KL = sum(e^p (p - q)) / Z_p - log Z_p + log Z_q.
TokenScore score(const float* logits, const float* reference, int64_t size, int32_t target) {
  constexpr int64_t kChunk = 2048;  // Float sums this short lose nothing that matters.
  const int32_t best = arg_max(logits, size);
  const int32_t reference_best = reference != nullptr ? arg_max(reference, size) : 0;
  double q_total = 0;
  double p_total = 0;
  double gap_total = 0;
  for (int64_t start = 0; start < size; start += kChunk) {
    Floats q_sum = splat(0);
    Floats p_sum = splat(0);
    Floats gap_sum = splat(0);
    for_each_vector(std::min(kChunk, size - start), [&](int64_t i, int64_t n) HWY_ATTR {
      const Floats q = hn::Sub(load(logits + start + i, n), splat(logits[best]));
      q_sum = hn::Add(q_sum, exp_first_lanes(q, n));
      if (reference == nullptr) return;
      const Floats p = hn::Sub(load(reference + start + i, n), splat(reference[reference_best]));
      const Floats weight = exp_first_lanes(p, n);
      p_sum = hn::Add(p_sum, weight);
      gap_sum = hn::MulAdd(weight, hn::Sub(p, q), gap_sum);
    });
    q_total += sum_of(q_sum);
    p_total += sum_of(p_sum);
    gap_total += sum_of(gap_sum);
  }
  TokenScore result{.loss = std::log(q_total) + logits[best] - logits[target]};
  if (reference != nullptr) {
    result.reference_loss = std::log(p_total) + reference[reference_best] - reference[target];
    result.kl = gap_total / p_total + std::log(q_total / p_total);
    result.agrees = best == reference_best;
  }
  return result;
}

const VectorKernels& vector_kernels() {
  static const VectorKernels kTable{
      .instruction_set = hwy::TargetName(HWY_TARGET),
      .widen = widen,
      .narrow = narrow,
      .look_up = look_up,
      .all_finite = all_finite,
      .dot = dot,
      .difference = difference,
      .add_scaled = add_scaled,
      .scale = scale,
      .summarize_columns = summarize_columns,
      .scale_columns = scale_columns,
      .hadamard = hadamard,
      .add = add,
      .normalize = normalize,
      .activate = activate,
      .rotate = rotate,
      .rotate_neighbours = rotate_neighbours,
      .add_alibi_bias = add_alibi_bias,
      .exponentiate = exponentiate,
      .arg_max = arg_max,
      .score = score,
  };
  return kTable;
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

BURNISH_DISPATCH(vector_kernels)
