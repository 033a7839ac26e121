#include <algorithm>
#include <numeric>

#include "algorithms/algorithm.h"
#include "algorithms/pruner.h"
#include "base/threads.h"
#include "ops/ops.h"
#include "support.h"

namespace burnish {
namespace {

using Matrix = std::vector<std::vector<double>>;

// Inputs whose columns are correlated and of unequal size, as a model's are.
Tensor correlated_inputs(int64_t tokens, int64_t columns) {
  Tensor x = random_normal({tokens, columns}, 2);
  for (int64_t t = 0; t < tokens; ++t) {
    for (int64_t j = 1; j < columns; ++j) at(x, t, j) += 0.8F * at(x, t, j - 1);
    for (int64_t j = 0; j < columns; ++j) at(x, t, j) *= static_cast<float>(1 + j * 7 % 5);
  }
  return x;
}

Matrix damped_hessian(const Tensor& x) {
  const int64_t size = x.columns();
  Matrix h(size, std::vector<double>(size));
  double trace = 0;
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = 0; j < size; ++j) {
      for (int64_t t = 0; t < x.rows(); ++t) h[i][j] += double{at(x, t, i)} * at(x, t, j);
    }
    trace += h[i][i];
  }
  for (int64_t i = 0; i < size; ++i) h[i][i] += 0.01 * trace / static_cast<double>(size);
  return h;
}

// Gauss-Jordan in place; a positive definite matrix needs no pivoting.
Matrix inverse_of(Matrix a) {
  for (size_t k = 0; k < a.size(); ++k) {
    const double pivot = std::exchange(a[k][k], 1);
    for (double& value : a[k]) value /= pivot;
    for (size_t i = 0; i < a.size(); ++i) {
      if (i == k) continue;
      const double factor = std::exchange(a[i][k], 0);
      for (size_t j = 0; j < a.size(); ++j) a[i][j] -= factor * a[k][j];
    }
  }
  return a;
}

// Optimal Brain Quantization in GPTQ's fixed order, with an explicit inverse and no Cholesky
// factor: equations 2 and 3 of arXiv 2210.17323, in double.
Tensor textbook_codes(const Tensor& original, const Matrix& h, const QuantParams& params) {
  const Tensor weight = copy_of(ops::to_float(*make_reference_backend(), original));
  const int64_t size = weight.columns();
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) { return h[a][a] > h[b][b]; });
  Matrix inverse = inverse_of(h);
  Tensor codes(DType::kI8, weight.shape());
  for (const int64_t j : order) {
    const std::vector<double> pivot_row = inverse[j];
    for (int64_t row = 0; row < weight.rows(); ++row) {
      const GroupParams group_params =
          params.at(row / params.group_shape.rows, j / params.group_shape.columns);
      const Grid& grid = params.grid;
      const float point = grid.nearest(at(weight, row, j), group_params, DType::kF32);
      codes.row<int8_t>(row)[j] = grid.code_of(point);
      const double error =
          at(weight, row, j) - grid.value_of(point, group_params, params.product_type());
      for (int64_t k = 0; k < size; ++k) {
        at(weight, row, k) -= static_cast<float>(error * pivot_row[k] / pivot_row[j]);
      }
    }
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t k = 0; k < size; ++k)
        inverse[i][k] -= pivot_row[i] * pivot_row[k] / pivot_row[j];
    }
  }
  return codes;
}

double share_equal(const Tensor& a, const Tensor& b) {
  const int equal = std::inner_product(a.bytes().begin(), a.bytes().end(), b.bytes().begin(), 0,
                                       std::plus<>(), std::equal_to<>());
  return equal / static_cast<double>(a.bytes().size());
}

class Gptq : public BackendTest {
 protected:
  QuantizedWeight run(const Algorithm& algorithm, const Tensor& weight, const Tensor& x,
                      const Scheme& scheme) {
    Hessian hessian(*backend_, x.columns());
    hessian.add(*backend_, x.slice_rows(0, x.rows() / 2));
    hessian.add(*backend_, x.slice_rows(x.rows() / 2, x.rows()));
    const QuantizedWeight result = algorithm.quantize(
        *backend_, {"layer", {weight}, {fit_min_max(*backend_, weight, scheme)}, false, {&hessian}},
        log_)[0];
    return {ops::pack(*backend_, result, kWholeBytes, DType::kI8).host(), on_host(result.params)};
  }

  Log log_;
  Scheme scheme_{.grid = {.bits = 4}, .group_size = 30};
};

TEST_P(Gptq, EqualsRoundToNearestWhenInputsAreUncorrelated) {
  const Tensor weight = random_normal({1000, 60}, 1);  // More rows than one slab.
  // A diagonal Hessian leaves no other column able to absorb a rounding error.
  const Tensor x = ops::zeros(*reference_, DType::kF32, {60, 60});
  for (int64_t i = 0; i < 60; ++i) at(x, i, i) = static_cast<float>(1 + i * 7 % 11);
  EXPECT_TRUE(same_bits(run(kGptqAlgorithm, weight, x, scheme_).codes,
                        run(kRtnAlgorithm, weight, x, scheme_).codes));
}

TEST_P(Gptq, GivesTheCodesOfThePapersFormulas) {
  const Tensor x = correlated_inputs(120, 90);
  const Matrix h = damped_hessian(x);
  for (const auto& [scheme, dtype] :
       {std::pair{scheme_, DType::kBF16},
        {Scheme{.grid = {3, false}, .group_size = 45}, DType::kF16},
        {Scheme{.grid = {4, true, true, Scaling::kNested}, .group_size = 15}, DType::kBF16},
        {Scheme{{8, true, true}, Strategy::kBlock, 32, 32}, DType::kBF16},
        {Scheme{.grid = {4, false}, .strategy = Strategy::kTensor}, DType::kF32}}) {
    const Tensor weight = random_normal({67, 90}, 1, dtype);
    const auto [codes, params, unrounded] = run(kGptqAlgorithm, weight, x, scheme);
    // A near tie may fall either way, and then changes the rest of its row.
    EXPECT_GT(share_equal(codes, textbook_codes(weight, h, params)), 0.995);
    EXPECT_LT(share_equal(codes, run(kRtnAlgorithm, weight, x, scheme).codes), 0.95);
  }
  EXPECT_TRUE(log_.warnings().empty());
}

// Formats such as Q4_K store an offset that is no whole number of steps.
TEST_P(Gptq, ASweepRoundsToTheNearestValueOfAGroupWithAFractionalZeroPoint) {
  constexpr int64_t kColumns = 5;
  constexpr int64_t kOutputs = 37;
  const Tensor weights = random_normal({kColumns, kOutputs}, 1);
  const std::vector<int32_t> groups(kColumns);
  const SweepBlock block{
      .weights = copy_of(weights),
      .corrections = random_normal(weights.shape(), 2),
      .factor = random_normal({kColumns, kColumns}, 3),
      .scales = ops::scale(*reference_, ops::ones(*reference_, {1, kOutputs}), 0.3F),
      .zero_points = random_normal({1, kOutputs}, 4),
      .groups = groups,
      .grid = {4, false},
      .codes = Tensor(DType::kI8, weights.shape())};
  for (int64_t j = 0; j < kColumns; ++j) at(block.factor, j, j) = 2;
  backend_->sweep({&block, 1});
  for (int64_t out = 0; out < kOutputs; ++out) {
    const auto value_of = [&](int code) {
      return 0.3 * (code - double{at(block.zero_points, 0, out)});
    };
    for (int64_t j = 0; j < kColumns; ++j) {
      double target = at(weights, j, out) + at(block.corrections, j, out) / 2;
      for (int64_t i = j + 1; i < kColumns; ++i)
        target += at(block.weights, i, out) * at(block.factor, i, j) / 2;
      const double chosen = value_of(block.codes.row<int8_t>(j)[out]);
      EXPECT_NEAR(at(block.weights, j, out), at(weights, j, out) - chosen, 1e-5);
      for (int code = -8; code < 8; ++code)
        EXPECT_LE(std::abs(target - chosen), std::abs(target - value_of(code)) + 1e-5);
    }
  }
}

// Each has its own factor, order and grid, and two have another shape than the rest.
TEST_P(Gptq, SweepsThatWaitInAQueueGiveTheSameResults) {
  SweepQueue queue(*backend_);
  std::vector<std::pair<Tensor, Tensor>> results;
  size_t used = 0;
  for (int64_t i = 0; i < 5; ++i) {
    Hessian hessian(*backend_, 72);
    hessian.add(*backend_, random_normal({100, 72}, i));
    const HessianFactor factor = hessian.factor(*backend_, 0.01).value();
    const HessianFactor in_order = hessian.factor(*backend_, 0.01, false).value();
    const Tensor weight = random_normal({i < 3 ? 68 : 5, 72}, 10 + i);
    const QuantParams params = fit_min_max(
        *backend_, weight, {.grid = {.bits = 3 + static_cast<int>(i % 2)}, .group_size = 12});
    const ScaleSearcher searcher(params, weight.dtype(), weight.columns(), true);
    const auto add = [&](const auto& sweep) {
      results.emplace_back(sweep({*backend_, &queue}), sweep(*backend_));
    };
    add([&](Sweeper where) { return sweep_columns(where, weight, factor, params); });
    add([&](Sweeper where) {
      return sweep_with_scale_search(where, weight, in_order, searcher).codes;
    });
    for (const Sparsity& sparsity :
         {Sparsity{0.5, {2, 4}}, Sparsity{0.1 * static_cast<double>(3 + i)}})
      add([&](Sweeper where) { return prune_columns(where, weight, in_order, sparsity, 48); });
    queue.then([&, i] { EXPECT_EQ(used++, i); });
  }
  EXPECT_EQ(used, backend_->device_memory() ? 0 : 5);
  queue.finish();
  EXPECT_EQ(used, 5);
  // A library may add up several products in another order than one.
  for (const auto& [queued, alone] : results) {
    EXPECT_TRUE(alone.dtype() == DType::kI8 ? share_equal(queued.host(), alone.host()) > 0.99
                                            : near(queued, alone));
  }
}

TEST_P(Gptq, AKeptFactorServesOnlyTheSameOrderAndDamping) {
  Hessian hessian(*backend_, 20);
  hessian.add(*backend_, correlated_inputs(50, 20));
  const Hessian plain(hessian.sum());
  hessian.keep_factors();
  for (const double damping : {0.01, 0.5, 0.01}) {
    for (const bool active_first : {true, false}) {
      const Tensor lower = hessian.factor(*backend_, damping, active_first)->lower;
      EXPECT_EQ(hessian.factor(*backend_, damping, active_first)->lower.storage(), lower.storage());
      EXPECT_TRUE(
          near(lower, plain.factor(*backend_, damping, active_first)->lower, 0, /*lower=*/true));
    }
  }
}

TEST_P(Gptq, DeadColumnsBecomeZeroAndAreReported) {
  const Tensor x = correlated_inputs(8, 60);  // Also far fewer tokens than columns.
  for (int64_t t = 0; t < x.rows(); ++t) at(x, t, 7) = at(x, t, 41) = 0;
  const Tensor codes = run(kGptqAlgorithm, random_normal({9, 60}, 1), x, scheme_).codes;
  for (int64_t row = 0; row < codes.rows(); ++row) {
    EXPECT_EQ(codes.row<int8_t>(row)[7], 0);
    EXPECT_EQ(codes.row<int8_t>(row)[41], 0);
  }
  ASSERT_EQ(log_.warnings().size(), 1);
  EXPECT_NE(log_.warnings()[0].find("2 input columns"), std::string::npos);
}

TEST_P(Gptq, DampingRisesUntilTheHessianFactors) {
  // Every entry of H is 8 times the least float: singular, and 1% of that is lost to rounding.
  const Tensor x = ops::zeros(*reference_, DType::kF32, {2, 2});
  at(x, 0, 0) = at(x, 0, 1) = 0x1p-73F;
  run(kGptqAlgorithm, random_normal({9, 2}, 1), x, {.grid = {.bits = 4}, .group_size = 2});
  ASSERT_EQ(log_.warnings().size(), 1);
  EXPECT_NE(log_.warnings()[0].find("a damping of 0.1,"), std::string::npos);
}

TEST_P(Gptq, AHessianThatCannotBeFactoredFallsBackWithAWarning) {
  const Tensor weight = random_normal({9, 60}, 1);
  const Tensor x = correlated_inputs(8, 60);
  at(x, 0, 0) = NAN;
  EXPECT_TRUE(same_bits(run(kGptqAlgorithm, weight, x, scheme_).codes,
                        run(kRtnAlgorithm, weight, x, scheme_).codes));
  ASSERT_EQ(log_.warnings().size(), 1);
  EXPECT_NE(log_.warnings()[0].find("rounding to nearest"), std::string::npos);
}

TEST_P(Gptq, SparseGptFallsBackLikewiseToMagnitude) {
  const Tensor x = correlated_inputs(8, 60);
  at(x, 0, 0) = NAN;
  Hessian hessian(*backend_, 60);
  hessian.add(*backend_, x);
  const PruningProblem problem{.weights = {random_normal({9, 60}, 1)},
                               .sparsities = {Sparsity{0.5}},
                               .statistics = {&hessian}};
  EXPECT_TRUE(same_bits(kSparseGptPruner.prune(*backend_, problem, log_)[0],
                        kMagnitudePruner.prune(*backend_, problem, log_)[0]));
  ASSERT_EQ(log_.warnings().size(), 1);
  EXPECT_NE(log_.warnings()[0].find("by magnitude"), std::string::npos);
}

INSTANTIATE_TEST_SUITE_P(All, Gptq, testing::ValuesIn(all_backends()), backend_name);

TEST(Hessian, ItsFactorDoesNotDependOnTheThreadCount) {
  const Tensor x = random_normal({40, 420}, 1);  // Several panels, and two tiles below the first.
  const auto factor_with = [&](int threads) {
    Tensor lower;
    run_with_threads(threads, [&] {
      const std::unique_ptr<Backend> backend = make_cpu_backend();
      Hessian hessian(*backend, x.columns());
      hessian.add(*backend, x);
      lower = hessian.factor(*backend, 0.01).value().lower;
    });
    return lower;
  };
  EXPECT_TRUE(near(factor_with(5), factor_with(1), 0, /*lower=*/true));
}

}  // namespace
}  // namespace burnish
