// Tests of number types, grids and bit packing. The reference is checked against their definitions,
// and each optimised kernel against the reference.

#include <algorithm>

#include "algorithms/solvers/scale_search.h"
#include "base/random.h"
#include "ops/ops.h"
#include "support.h"

namespace burnish {
namespace {

constexpr std::array kWeightTypes = {DType::kF32, DType::kBF16, DType::kF16};

// Returns all 65,536 patterns of a 16-bit type, in order, with zero in place of non-finite ones.
Tensor every_value(DType dtype, int64_t columns) {
  Tensor x(dtype, {(1 << 16) / columns, columns});
  for (int bits = 0; bits < 1 << 16; ++bits) {
    uint16_t& value = x.row<uint16_t>(0)[bits] = static_cast<uint16_t>(bits);
    if (!std::isfinite(load_float(dtype, &value, 0))) value = 0;
  }
  return x;
}

// Returns the value of a float's exponent and mantissa bits.
double magnitude_of(int bits, int mantissa_bits, int bias) {
  const int exponent = bits >> mantissa_bits;
  const int mantissa = bits % (1 << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
  return std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
}

TEST(Floats, EverySixteenBitValueRoundTripsAndHalvesGoToEven) {
  for (const DType dtype : {DType::kBF16, DType::kF16}) {
    const int mantissa_bits = dtype == DType::kBF16 ? 7 : 10;
    const int bias = dtype == DType::kBF16 ? 127 : 15;
    const auto value_of = [&](int bits) { return magnitude_of(bits, mantissa_bits, bias); };
    const auto stored = dtype == DType::kBF16 ? to_bf16 : to_f16;
    const auto loaded = dtype == DType::kBF16 ? from_bf16 : from_f16;
    const auto infinity = static_cast<uint16_t>((2 * bias + 1) << mantissa_bits);
    for (uint16_t bits = 0; bits < infinity; ++bits) {
      const auto value = static_cast<float>(value_of(bits));
      const auto half = static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
      ASSERT_TRUE(loaded(bits) == value && stored(value) == bits &&
                  stored(-value) == (bits | 0x8000) && stored(half) == bits + bits % 2 &&
                  stored(std::nextafter(half, 0.0F)) == bits &&
                  stored(std::nextafter(half, INFINITY)) == bits + 1)
          << name_of(dtype) << " " << bits;
    }
  }
}

// A search continues with the decoded scale, so a reader of the file must find that same scale.
TEST(ScaleFormats, EveryTrialOfASearchIsReadBackAsItWasEvaluated) {
  for (const Grid grid :
       {Grid{4}, Grid{3, false}, Grid{8, true, true}, Grid{4, true, true, Scaling::kNested},
        Grid{4, true, true, Scaling::kPowerOfTwo}}) {
    for (const DType dtype : kWeightTypes) {
      const Tensor x = random_normal({1, 64}, 1, dtype);
      const std::unique_ptr<Backend> backend = make_reference_backend();
      const Range range = backend->range(x);
      const QuantParams min_max =
          ops::min_max_params(*backend, x, ScaleFormat::for_weight(grid, range, dtype), {1});
      const ScaleSearcher searcher(min_max, dtype, x.columns(), /*signs=*/true);
      const QuantParams params = searcher.allocate_params(*backend, 1);
      ASSERT_GE(searcher.trials().count, 3);
      for (int trial = 0; trial < searcher.trials().count; ++trial) {
        const StoredParams stored = searcher.trials().stored(range, trial);
        params.set(0, 0, stored);
        EXPECT_EQ(params.at(0, 0).scale, searcher.trials().format.decode(stored).scale);
        EXPECT_EQ(params.at(0, 0).zero, searcher.trials().format.decode(stored).zero);
      }
    }
  }
}

class Conversions : public BackendTest {};

TEST_P(Conversions, EverySixteenBitValueBecomesTheNearestSmallFloatWithTiesToEven) {
  // Bits, mantissa bits, bias and the last finite pattern, from the OCP's specifications.
  for (const auto& [bits, mantissa_bits, bias, last] :
       {std::array{4, 1, 1, 7}, {6, 3, 1, 31}, {8, 3, 7, 126}}) {
    std::vector<double> points;
    for (int code = 0; code <= last; ++code)
      points.push_back(magnitude_of(code, mantissa_bits, bias));
    const QuantParams bare{{.bits = bits, .floating = true}};
    for (const DType dtype : {DType::kBF16, DType::kF16}) {
      const Tensor x = every_value(dtype, 1 << 16);
      const Tensor codes(DType::kI8, x.shape());
      const Tensor values(dtype, x.shape());
      for (int i = 0; i < 1 << 16; ++i) {
        const float value = load_float(dtype, x.row(0), i);
        const double size = std::min<double>(std::fabs(value), points.back());
        auto code = std::lower_bound(points.begin(), points.end(), size) - points.begin();
        const double middle = code > 0 ? (points[code - 1] + points[code]) / 2 : 0;
        if (size < middle || (size == middle && code % 2 == 1)) --code;
        codes.row<uint8_t>(0)[i] = code + (std::signbit(value) ? 1 << (bits - 1) : 0);
        store_float(dtype, values.row(0), i,
                    std::copysign(static_cast<float>(points[code]), value));
      }
      EXPECT_TRUE(same_bits(ops::encode(*backend_, x, bare), codes)) << bits;
      const PackedWeight packed{codes, kWholeBytes, x.columns(), bare};
      EXPECT_TRUE(same_bits(ops::to_dense(*backend_, packed, dtype), values)) << bits;
    }
  }
}

TEST_P(Conversions, BothNansOfFp8AreFound) {
  const Tensor x = ops::zeros(*reference_, DType::kF8E4M3, {3, 71});
  for (int bits = 0; bits < 256; ++bits) {
    x.row<uint8_t>(0)[bits % 213] = bits;
    EXPECT_EQ(backend_->find_non_finite(x).value_or(-1), bits % 128 == 127 ? bits % 213 : -1);
    x.row<uint8_t>(0)[bits % 213] = 0;
  }
}

INSTANTIATE_TEST_SUITE_P(All, Conversions, testing::ValuesIn(all_backends()), backend_name);

class Codes : public BackendTest {
 protected:
  void expect_exact(const Tensor& x, Grid grid, GroupShape group_shape) {
    const Range range = reference_->range(x);
    EXPECT_EQ(backend_->range(x).low, range.low);
    EXPECT_EQ(backend_->range(x).high, range.high);
    const ScaleFormat format(grid, ScaleFormat(grid).global_scale_for(range, x.dtype()));
    const QuantParams params = ops::min_max_params(*reference_, x, format, group_shape);
    const QuantParams tuned = ops::min_max_params(*backend_, x, format, group_shape);
    EXPECT_TRUE(same_bits(tuned.scales, params.scales));
    EXPECT_TRUE(grid.symmetric || same_bits(tuned.zero_points, params.zero_points));

    const Tensor codes = ops::encode(*reference_, x, params);
    EXPECT_TRUE(same_bits(ops::encode(*backend_, x, params), codes));
    EXPECT_TRUE(same_bits(ops::fake_quantize(*backend_, x, params),
                          ops::fake_quantize(*reference_, x, params)));
    const BitLayout layout =
        grid.floating ? BitLayout{grid.bits} : BitLayout::offset_binary(grid.bits);
    const DType word = grid.floating ? DType::kU8 : DType::kI32;
    const PackedWeight packed{ops::pack(*reference_, codes, layout, word), layout, x.columns(),
                              params};
    EXPECT_TRUE(same_bits(ops::pack(*backend_, codes, layout, word), packed.packed_codes));
    EXPECT_TRUE(same_bits(ops::pack(*backend_, QuantizedWeight{{}, params, x}, layout, word),
                          packed.packed_codes));
    EXPECT_TRUE(same_bits(ops::unpack(*backend_, packed).codes, codes));
    for (const DType dtype : kWeightTypes) {
      EXPECT_TRUE(same_bits(ops::to_dense(*backend_, packed, dtype),
                            ops::to_dense(*reference_, packed, dtype)));
    }
  }

  static std::vector<Grid> grids() {
    std::vector<Grid> result = {{8, true, true}, {4, true, true, Scaling::kNested}};
    for (const int bits : {4, 6, 8}) result.push_back({bits, true, true, Scaling::kPowerOfTwo});
    for (int bits = 1; bits <= 8; ++bits) result.insert(result.end(), {{bits}, {bits, false}});
    return result;
  }
};

TEST_P(Codes, EveryGridIsExactOnRandomShapes) {
  Random random(1);
  int trial = 0;
  for (const Grid& grid : grids()) {
    for (int i = 0; i < 4; ++i, ++trial) {
      SCOPED_TRACE(trial);
      // Rows with many groups of whole vectors have their own code paths.
      const int64_t width =
          i % 2 == 0 ? 16 << random.below(2) : 1 + random.below(i == 1 ? 700 : 40);
      const int64_t columns = width * (i == 0 ? 35 : 1 + random.below(3)) + (i == 3 ? 5 : 0);
      const GroupShape group_shape =
          trial % 7 == 6 ? GroupShape() : GroupShape{i == 3 ? 2 : 1, width};
      expect_exact(random_normal({1 + random.below(3), columns}, trial, kWeightTypes[trial % 3]),
                   grid, group_shape);
    }
  }
}

TEST_P(Codes, SubnormalNvfp4ScalesAreRaisedOnlyOnRequest) {
  const Grid grid{4, true, true, Scaling::kNested};
  constexpr int kGroups = 70;
  const auto covering_byte = [](int group) { return static_cast<uint8_t>(1 + group % 12); };
  const Tensor x(DType::kF32, {1, int64_t{kGroups} * 16});
  for (int j = 0; j < x.columns(); ++j)
    x.row<float>(0)[j] = 6 * kE4M3.from_bits(covering_byte(j / 16));
  const Tensor kept = ops::min_max_params(*backend_, x, grid, {1, 16}).scales.host();
  const Tensor raised =
      ops::min_max_params(*backend_, x, {grid, 1, 0x1p-6F}, {1, 16}).scales.host();
  for (int group = 0; group < kGroups; ++group) {
    EXPECT_EQ(kept.row<uint8_t>(0)[group], covering_byte(group));
    EXPECT_EQ(raised.row<uint8_t>(0)[group], std::max<uint8_t>(covering_byte(group), 8));
  }
}

// The baseline is the same numbers in F32, where no scale underflows or overflows.
TEST_P(Codes, TinyAndHugeF16WeightsAreRoundedAboutAsWellAsInF32) {
  const Tensor normal = random_normal({4, 1024}, 5);
  const float unit = 1 / reference_->range(normal).magnitude();
  const auto error_of = [&](const Tensor& x, Grid grid) {
    const float global = ScaleFormat(grid).global_scale_for(reference_->range(x), x.dtype());
    const QuantParams params = ops::min_max_params(*backend_, x, {grid, global}, {1, 32});
    return reference_->difference(x, ops::fake_quantize(*backend_, x, params).host()).relative();
  };
  for (const float largest : {4e-6F, 3e-5F, 2e-4F, 0.03F, 50000.0F}) {
    const Tensor x =
        ops::to_dense(*reference_, ops::scale(*reference_, normal, unit * largest), DType::kF16);
    for (const Grid& grid : grids()) {
      if (grid.bits < 4) continue;
      SCOPED_TRACE(testing::Message() << largest << " in " << grid.bits << " bits");
      expect_exact(x, grid, {1, 32});
      EXPECT_LT(error_of(x, grid), 1.25 * error_of(ops::to_float(*reference_, x), grid) + 0.015);
    }
  }
}

TEST_P(Codes, LargeBlocksWithRaggedEdgesAreExact) {
  expect_exact(random_normal({70, 150}, 1, DType::kBF16), {8, true, true}, {64, 128});
}

TEST_P(Codes, EverySixteenBitValueGivesTheSameScaleAsTheLargestOfItsGroup) {
  // Each value leads a group of 16 that is otherwise zero, so the vectorised path sees them all.
  for (const DType dtype : {DType::kBF16, DType::kF16}) {
    const Tensor values = every_value(dtype, 1 << 15).slice_rows(0, 1).reshape({1 << 15, 1});
    const Tensor x = ops::zeros(*backend_, dtype, {1 << 15, 16});
    backend_->copy(values, x.slice_columns(0, 1));
    for (const Grid& grid : grids()) {
      if (!grid.floating && grid.bits != 4) continue;
      EXPECT_TRUE(same_bits(
          ops::min_max_params(*backend_, x.reshape({1, 1 << 19}), {grid, 3}, {1, 16}).scales,
          ops::min_max_params(*reference_, values.reshape({1, 1 << 15}), {grid, 3}, {1, 1}).scales))
          << grid.bits;
    }
  }
}

TEST_P(Codes, EverySixteenBitValueNarrowsToTheOtherType) {
  for (const auto& [from, to] :
       {std::pair{DType::kBF16, DType::kF16}, {DType::kF16, DType::kBF16}}) {
    const Tensor x = every_value(from, 1 << 16);
    EXPECT_TRUE(same_bits(ops::to_dense(*backend_, x, to), ops::to_dense(*reference_, x, to)));
  }
}

TEST_P(Codes, DifferencesAgree) {
  const Tensor a = random_normal({3, 2500}, 1, DType::kBF16);
  const Tensor b = copy_of(ops::to_float(*backend_, a));
  at(b, 0, 3) += 2;
  at(b, 2, 2499) -= 0.5F;
  const Difference actual = backend_->difference(a, b);
  EXPECT_EQ(actual.count, 2);
  EXPECT_NEAR(actual.largest, 2, 1e-6);
  EXPECT_NEAR(actual.error, 4.25, 1e-5);
  EXPECT_NEAR(actual.norm / reference_->difference(a, b).norm, 1, 1e-5);
}

INSTANTIATE_TEST_SUITE_P(Tuned, Codes, testing::ValuesIn(tuned_backends()), backend_name);

}  // namespace
}  // namespace burnish
