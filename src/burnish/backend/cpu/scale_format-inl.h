// ScaleFormat on vectors. The results are those of tensor/scale_format.h, bit for bit.

#if defined(BURNISH_SCALE_FORMAT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BURNISH_SCALE_FORMAT_INL_H
#undef BURNISH_SCALE_FORMAT_INL_H
#else
#define BURNISH_SCALE_FORMAT_INL_H
#endif

#include "backend/cpu/grid-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

/// The vector form of ScaleFormat::decode.
HWY_INLINE GroupParamsVec decode_params(const ScaleFormat& format, GroupParamsVec stored) {
  return {hn::Div(stored.scale, splat(format.global_scale)), stored.zero};
}

/// The vector form of ScaleFormat::reciprocal.
HWY_INLINE Floats reciprocal_of(const ScaleFormat& format, GroupParamsVec stored) {
  return hn::Div(splat(format.global_scale), stored.scale);
}

/// Loads the scales that QuantParams::at returns, for kLanes consecutive groups.
HWY_INLINE Floats load_scales(const QuantParams& params, int64_t scale_row, int64_t group) {
  const void* row = params.scales.row(scale_row);
  if (params.format().has_global_scale()) {
    return hn::Div(load_values(Element<DType::kF8E4M3>(), row, group), splat(params.global_scale));
  }
  if (params.format().has_exponents()) {
    const Ints exponents = hn::PromoteTo(kInts, load(static_cast<const uint8_t*>(row) + group));
    return with_bits(hn::Max(hn::ShiftLeft<23>(exponents), bits_of(splat(0x1p-127F))));
  }
  return with_weight_type(params.scales.dtype(),
                          [&](auto type) HWY_ATTR { return load_values(type, row, group); });
}

/// Writes what QuantParams::at returns for `count` groups from `first` on, which may continue into
/// the next rows of a contiguous table. `zeros` must start as zeros if the grid is symmetric.
HWY_INLINE void load_params(const QuantParams& params, int64_t scale_row, int64_t first,
                            int64_t count, float* scales, float* zeros) {
  int64_t i = 0;
  for (; i + kLanes <= count && params.scales.defined(); i += kLanes) {
    store(load_scales(params, scale_row, first + i), scales + i);
    if (params.grid.symmetric) continue;
    store(load_values(Element<DType::kI8>(), params.zero_points.row(scale_row), first + i),
          zeros + i);
  }
  for (; i < count; ++i) {
    const GroupParams group_params = params.at(scale_row, first + i);
    scales[i] = group_params.scale;
    zeros[i] = group_params.zero;
  }
}

/// Calls `visit(first, count, qparams)` for each run of a row's columns in [begin, end) that lies
/// in one group. Groups must be contiguous. With `Splits`, a short group may be visited in two
/// halves.
template <bool Splits = true, typename Visit>
HWY_INLINE void for_each_run(const QuantParams& params, int64_t row, int64_t begin, int64_t end,
                             Visit visit) {
  const int64_t width = params.group_shape.columns;
  // This runs for every row, and older CPUs divide 64-bit integers several times slower.
  const auto divide = [](int64_t index, int64_t size) -> int64_t {
    return static_cast<uint32_t>(index) / static_cast<uint32_t>(size);
  };
  const int64_t scale_row = divide(row, params.group_shape.rows);
  const bool narrow = Splits && kLanes >= 8 && (width == kLanes || width == 2 * kLanes);
  std::array<float, kLanes> scales;
  std::array<float, kLanes> zeros{};
  for (int64_t group = divide(begin, width); begin < end;) {
    const bool whole = (group + kLanes - 1) * width < end;
    const int64_t count = whole ? kLanes : divide(end - 1, width) + 1 - group;
    load_params(params, scale_row, group, count, scales.data(), zeros.data());
    // For a group of one or two vectors, setting up a loop would cost more than the work.
    if (narrow && begin == group * width && begin + count * width <= end) {
      for (int64_t i = 0; i < count; ++i, begin += width) {
        const GroupParamsVec qparams{splat(scales[i]), splat(zeros[i])};
        visit(begin, kLanes, qparams);
        if (width > kLanes) visit(begin + kLanes, kLanes, qparams);
      }
      group += count;
      continue;
    }
    for (int64_t i = 0; i < count; ++i, ++group) {
      const int64_t stop = std::min(end, (group + 1) * width);
      visit(begin, stop - begin, GroupParamsVec{splat(scales[i]), splat(zeros[i])});
      begin = stop;
    }
  }
}

/// The vector form of `round_scale` in tensor/scale_format.h.
HWY_INLINE Floats round_scale(DType dtype, Floats scale) {
  if (dtype != DType::kF16) return round_to(dtype, scale);
  const Floats magnitude = hn::Abs(scale);
  const Floats raised = hn::Mul(hn::Ceil(hn::Mul(magnitude, splat(0x1p24F))), splat(0x1p-24F));
  return hn::IfThenElse(hn::Lt(magnitude, splat(kCoarseF16Scale)), hn::CopySign(raised, scale),
                        round_to(dtype, scale));
}

HWY_INLINE Floats unless_zero(Floats scale, float substitute) {
  return hn::IfThenElse(hn::Eq(scale, splat(0)), splat(substitute), scale);
}

/// The vector form of ScaleFormat::min_max, which sets whole vectors of consecutive groups from
/// `first` on. For a symmetric grid, `highs` holds magnitudes and `lows` is unused.
template <typename Type>
HWY_INLINE void min_max_from_ranges(Type type, const float* lows, const float* highs, int64_t count,
                                    const QuantParams& out, int64_t scale_row, int64_t first) {
  const Grid grid = out.grid;
  const Floats half_width = splat(grid.half_width());
  auto* scales = out.scales.row<uint8_t>(scale_row);
  if (out.format().has_exponents()) {
    const Floats min_normal = splat(kMinNormalF32);
    const Floats slack = splat(out.format().power_slack());
    const Floats top = binade_of(splat(grid.max()));
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats binade = hn::Max(binade_of(load(highs + i)), min_normal);
      const Floats raised = binade_of(hn::MulAdd(binade, slack, load(highs + i)));
      const Floats power = hn::IfThenZeroElse(hn::Lt(raised, min_normal), raised);
      Floats scale = hn::Max(hn::Div(power, top), splat(0x1p-127F));
      if (type == DType::kF16) scale = hn::IfThenElse(hn::Eq(power, splat(0)), splat(1), scale);
      store_low_bits(hn::ShiftRight<23>(bits_of(scale)), scales + first + i);
    }
  } else if (out.format().has_global_scale()) {
    const MiniFloats e4m3(kE4M3);
    const Floats global = splat(out.global_scale);
    const Floats rounds_to_zero = splat(kE4M3.step_at(0) / 2);
    const Floats min_scale = splat(out.min_nested_scale);
    for (int64_t i = 0; i < count; i += kLanes) {
      Floats scale = hn::Mul(global, round_scale(type, hn::Div(load(highs + i), half_width)));
      scale = hn::IfThenElse(hn::Gt(scale, rounds_to_zero), hn::Max(scale, min_scale),
                             splat(ScaleFormat::kZeroNestedScale));
      store_low_bits(e4m3.to_bits(scale), scales + first + i);
    }
  } else if (grid.symmetric) {
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats scale = round_scale(type, hn::Div(load(highs + i), half_width));
      store_values(type, unless_zero(scale, epsilon_of(type)), scales, first + i);
    }
  } else {
    for (int64_t i = 0; i < count; i += kLanes) {
      const Floats low = load(lows + i);
      const Floats exact = hn::Sub(load(highs + i), low);
      const Floats rounded = round_to(type, exact);
      const Floats width = hn::IfThenElse(hn::IsFinite(rounded), rounded, exact);
      const Floats scale = round_scale(type, hn::Div(width, hn::Add(half_width, half_width)));
      const Floats zero = hn::Sub(splat(grid.min()), round_to(type, hn::Div(low, scale)));
      const auto undefined = hn::And(hn::Eq(low, splat(0)), hn::Eq(scale, splat(0)));
      store_low_bits(
          IntPoints(grid).nearest_code(hn::IfThenZeroElse(undefined, round_to(type, zero))),
          out.zero_points.row<int8_t>(scale_row) + first + i);
      store_values(type, unless_zero(scale, epsilon_of(type)), scales, first + i);
    }
  }
}

/// The vector form of ScaleFormat::nearest_scale.
HWY_INLINE Floats nearest_scale(const ScaleFormat& format, Floats wanted, DType dtype) {
  if (format.has_exponents()) return wanted;
  if (format.has_global_scale())
    return hn::Max(MiniFloats(kE4M3).round(wanted), splat(ScaleFormat::kMinNestedWeightScale));
  return round_scale(dtype, wanted);
}

/// The vector form of ScaleFormat::zero_beside.
HWY_INLINE Floats zero_beside(const ScaleFormat& format, Floats wanted, Ints side) {
  return hn::Clamp(hn::Add(hn::Floor(wanted), hn::ConvertTo(kFloats, side)),
                   splat(format.grid.min()), splat(format.grid.max()));
}

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
