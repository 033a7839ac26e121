// The products of ComputeType::kAny16Bit, which calibration runs on.

#include <numeric>

#include "ops/ops.h"
#include "support.h"

namespace burnish {
namespace {

class Approximate : public BackendTest {
 protected:
  // Rows whose sizes span twelve orders of magnitude.
  static Tensor uneven(int64_t rows, int64_t columns, uint64_t seed) {
    Tensor x = strided_normal(rows, columns, seed);
    for (int64_t i = 0; i < rows; ++i) {
      const float size = std::ldexp(1.0F, static_cast<int>(i * 7 % 41) - 30);
      for (int64_t j = 0; j < columns; ++j) at(x, i, j) *= size;
    }
    return x;
  }

  // Whether `product` is a b^T, as nearly as the contract says: on the scale of each pair of rows.
  testing::AssertionResult is_product(const Tensor& product, const Tensor& a, const Tensor& b,
                                      bool lower = false) {
    const auto inverse_lengths = [](const Tensor& x) {
      std::vector<float> result;
      for (int64_t i = 0; i < x.rows(); ++i) {
        const float* row = x.row<float>(i);
        result.push_back(1 / std::sqrt(std::inner_product(row, row + x.columns(), row, 0.0F)));
      }
      return result;
    };
    const Tensor errors = ops::scale(
        *reference_, ops::subtract(*reference_, product.host(), ops::linear(*reference_, a, b, {})),
        inverse_lengths(a), inverse_lengths(b));
    for (int64_t i = 0; i < a.rows(); ++i) {
      for (int64_t j = 0; j < (lower ? i + 1 : b.rows()); ++j) {
        if (!(std::abs(at(errors, i, j)) <= 0x1p-7))
          return testing::AssertionFailure() << at(errors, i, j) << " at " << i << ", " << j;
      }
    }
    return testing::AssertionSuccess();
  }

  Tensor syrk_of(const Tensor& x) {
    const Tensor sum = ops::zeros(*backend_, DType::kF32, {x.columns(), x.columns()});
    backend_->with_compute_type(ComputeType::kAny16Bit).syrk(x, sum);
    return sum.host();
  }
};

TEST_P(Approximate, EachRowAndColumnIsRoundedOnItsOwnScale) {
  Backend& approximate = backend_->with_compute_type(ComputeType::kAny16Bit);
  for (const auto& [m, n, k] : std::vector<std::array<int64_t, 3>>{
           {7, 1, 1}, {8, 65, 33}, {55, 200, 9}, {13, 17, 701}, {7, 1600, 6}}) {
    const Tensor a = uneven(m, k, 1);
    const Tensor b = uneven(n, k, 2);
    EXPECT_TRUE(is_product(ops::linear(approximate, a, b, {}), a, b)) << k;
    for (int variant = 0; variant < 4; ++variant) {
      const GemmOptions options{.transpose_a = variant % 2 == 1,
                                .transpose_b = variant >= 2,
                                .compute_type = ComputeType::kAny16Bit};
      const Tensor c = backend_->empty(DType::kF32, {m, n});
      approximate.gemm(options.transpose_a ? ops::transpose(*reference_, a) : a,
                       options.transpose_b ? b : ops::transpose(*reference_, b), options, c);
      EXPECT_TRUE(is_product(c, a, b)) << k << ", " << variant;
    }
    EXPECT_TRUE(is_product(syrk_of(ops::transpose(*reference_, b)), b, b, /*lower=*/true)) << k;
  }
}

TEST_P(Approximate, AProductIsRoundedOnlyIfBothItAndTheBackEndAllowIt) {
  const Tensor a = random_normal({9, 40}, 1);
  const Tensor expected = ops::linear(*reference_, a, a, {});
  const Tensor c = copy_of(expected);
  backend_->with_compute_type(ComputeType::kAny16Bit).gemm(a, a, {.transpose_b = true}, c);
  EXPECT_TRUE(near(c, expected, 1e-6));
  backend_->gemm(a, a, {.transpose_b = true, .compute_type = ComputeType::kAny16Bit}, c);
  EXPECT_TRUE(near(c, expected, 1e-6));
}

TEST_P(Approximate, EachComputeTypeIsReachedFromEveryOther) {
  Backend& coarse = backend_->with_compute_type(ComputeType::kAny16Bit);
  EXPECT_NE(&coarse, backend_.get());
  EXPECT_EQ(&coarse.with_compute_type(ComputeType::kAny16Bit), &coarse);
  EXPECT_EQ(&coarse.with_compute_type(ComputeType::kFloat32), backend_.get());
  // Only a GPU has BF16 products. A CPU stays in float32.
  EXPECT_EQ(&coarse.with_compute_type(ComputeType::kBFloat16),
            backend_->device_memory() ? &coarse : backend_.get());
}

TEST_P(Approximate, TheLargestSumsDoNotOverflow) {
  const Tensor x = ops::zeros(*reference_, DType::kF32, {8, 640});
  for (int64_t j = 0; j < x.columns(); ++j) {
    at(x, 0, j) = 3;
    at(x, 1, j) = -3;
  }
  at(x, 2, 5) = 76;
  at(x, 3, 5) = -76;
  EXPECT_TRUE(
      near(ops::linear(backend_->with_compute_type(ComputeType::kAny16Bit), x, x, {}).host(),
           ops::linear(*reference_, x, x, {}), 1e-3));
}

// Or else a Hessian with a few massive inputs could need more than its damping.
TEST_P(Approximate, BothSidesOfAHessianAreRoundedAlike) {
  const Tensor x = random_normal({700, 70}, 1);
  for (int64_t i = 0; i < x.rows(); ++i) {
    at(x, i, 69) = at(x, i, 2);
    at(x, i, 40) = 0;
  }
  const Tensor sum = syrk_of(x);
  EXPECT_EQ(at(sum, 69, 2), at(sum, 2, 2));
  EXPECT_EQ(at(sum, 69, 69), at(sum, 2, 2));
  EXPECT_EQ(at(sum, 40, 40), 0);
}

TEST_P(Approximate, WhatIsNotFiniteShowsInItsOwnRow) {
  for (const float bad : {NAN, INFINITY}) {
    const Tensor x = random_normal({9, 40}, 1);
    at(x, 3, 39) = bad;
    const Tensor y = ops::linear(backend_->with_compute_type(ComputeType::kAny16Bit), x,
                                 random_normal({20, 40}, 2), {})
                         .host();
    EXPECT_EQ(reference_->find_non_finite(y), 3 * 20);
    EXPECT_EQ(reference_->find_non_finite(y.slice_rows(4, 9)), std::nullopt);
    EXPECT_FALSE(std::isfinite(at(syrk_of(x), 39, 39)));
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Approximate, testing::ValuesIn(tuned_backends()), backend_name);

}  // namespace
}  // namespace burnish
