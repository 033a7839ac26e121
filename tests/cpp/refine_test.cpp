// The solvers behind `search`, `refine`, `distill` and --fit.

#include <numeric>

#include "algorithms/algorithm.h"
#include "algorithms/pruner.h"
#include "algorithms/solvers/knapsack.h"
#include "algorithms/solvers/least_squares.h"
#include "algorithms/solvers/row_sweep.h"
#include "base/random.h"
#include "ops/sparse.h"
#include "quant/formats/format.h"
#include "support.h"

namespace burnish {
namespace {

class Refine : public BackendTest {
 protected:
  static Scheme scheme_of(const std::string& preset, int64_t group_size = 32) {
    const Scheme scheme = find_preset(preset).weights;
    return scheme.has_free_group_size() ? scheme.with_group_size(group_size, "") : scheme;
  }

  ScaleSearcher searcher_for(const Tensor& weight, const Scheme& scheme, bool signs = true) {
    return {fit_min_max(*reference_, weight, scheme), weight.dtype(), weight.columns(), signs};
  }

  // a b^T.
  Tensor product(const Tensor& a, const Tensor& b) { return ops::linear(*reference_, a, b, {}); }

  // Their columns are correlated and of unequal size, as a model's are.
  Tensor inputs(int64_t tokens, int64_t columns) {
    const Tensor mixed = product(random_normal({tokens, 6}, 2), random_normal({columns, 6}, 3));
    return ops::add(*reference_, mixed, random_normal({tokens, columns}, 4));
  }

  double output_error(const Tensor& x, const Tensor& weight, const Tensor& other) {
    return reference_->difference(product(x, weight), product(x, other)).error;
  }

  Log log_;
};

TEST_P(Refine, ASearchChoosesTheReferencesScalesBitForBit) {
  for (const char* preset :
       {"W2A16", "W4A16", "W4A16_ASYM", "W8A8", "FP8_DYNAMIC", "NVFP4", "MXFP4", "MXFP8"}) {
    for (const DType dtype : {DType::kBF16, DType::kF16, DType::kF32}) {
      const Scheme scheme = scheme_of(preset);
      const int64_t columns = scheme.strategy == Strategy::kRow ? 45 : 64;
      const Tensor weight = random_normal({3, columns}, 1, dtype);
      const Tensor exact = ops::to_float(*reference_, weight);
      std::vector<float> importance(dtype == DType::kF16 ? columns : 0);
      std::iota(importance.begin(), importance.end(), 1);
      const ScaleSearcher searcher = searcher_for(weight, scheme);
      const QuantParams actual = searcher.search(*backend_, exact, importance);
      const QuantParams expected = searcher.search(*reference_, exact, importance);
      EXPECT_TRUE(same_bits(actual.scales, expected.scales)) << preset;
      if (scheme.grid.symmetric) continue;
      EXPECT_TRUE(same_bits(actual.zero_points, expected.zero_points));
    }
  }
}

TEST_P(Refine, ASearchPutsEitherFarEndOnTheLongerSideIfItMay) {
  Tensor weight(DType::kF32, {2, 32});
  for (int64_t j = 0; j < 32; ++j) {
    at(weight, 0, j) = static_cast<float>(j % 16 - 8);
    at(weight, 1, j) = -at(weight, 0, j);
  }
  const auto scales = [&](bool signs) {
    return searcher_for(weight, scheme_of("W4A16"), signs)
        .search(*backend_, weight, {})
        .scales.host();
  };
  EXPECT_NEAR(at(scales(true), 0, 0), 1, 0.01);
  EXPECT_NEAR(at(scales(true), 1, 0), -1, 0.01);
  EXPECT_GT(at(scales(false), 1, 0), 0);
}

TEST_P(Refine, ZerosAndTinyWeightsGetScalesThatAreNotZero) {
  for (const char* preset : {"W4A16", "W4A16_ASYM", "FP8_DYNAMIC", "NVFP4", "MXFP4"}) {
    for (const DType dtype : {DType::kF16, DType::kBF16}) {
      const Tensor exact = ops::scale(*reference_, random_normal({4, 32}, 1),
                                      std::vector{0.0F, 1e-39F, 1e-7F, 1.0F}, {});
      const QuantParams params =
          searcher_for(ops::to_dense(*reference_, exact, dtype), scheme_of(preset))
              .search(*backend_, exact, {});
      const QuantParams found = on_host(params);
      for (int64_t row = 0; row < 4; ++row) {
        EXPECT_TRUE(std::isnormal(
            QuantParams{found.grid, {}, found.scales, found.zero_points}.at(row, 0).scale))
            << preset << " " << row;
      }
      EXPECT_LT(
          backend_->difference(exact, ops::fake_quantize(*backend_, exact, params)).relative(),
          0.2);
    }
  }
}

TEST_P(Refine, ASweepPlacesAGroupAsWellAsTheBestOfItsTrials) {
  const Tensor weight = random_normal({5, 48}, 1);
  const Tensor x = inputs(200, 48);
  Hessian hessian(*backend_, 48);
  hessian.add(*backend_, x);
  const HessianFactor factor = *hessian.factor(*backend_, 0);
  const ScaleSearcher searcher = searcher_for(weight, scheme_of("W3A16", 48));
  const Tensor placed =
      ops::decode(*backend_, sweep_with_scale_search(*backend_, weight, factor, searcher)).host();
  for (int64_t i = 0; i < weight.rows(); ++i) {
    const Tensor row = weight.slice_rows(i, i + 1);
    const QuantParams params = searcher.allocate_params(*reference_, 1);
    double least = INFINITY;
    for (int trial = 0; trial < searcher.trials().count; ++trial) {
      at(params.scales, 0, 0) = searcher.trials().stored(reference_->range(row), trial).scale;
      const Tensor codes = sweep_columns(*backend_, row, factor, params).host();
      least = std::min(least, output_error(x, row, ops::decode(*reference_, {codes, params})));
    }
    EXPECT_NEAR(output_error(x, row, placed.slice_rows(i, i + 1)) / least, 1, 1e-3);
  }
}

TEST_P(Refine, ItLosesLessThanGptqOnEveryGrid) {
  const Tensor weight = random_normal({24, 64}, 1, DType::kBF16);
  const Tensor exact = ops::to_float(*reference_, weight);
  const Tensor x = inputs(400, 64);
  Hessian hessian(*backend_, 64);
  hessian.add(*backend_, x);
  for (const char* preset : {"W3A16", "W4A16_ASYM", "NVFP4"}) {
    const StageProblem problem{.weights = {weight},
                               .params = {fit_min_max(*backend_, weight, scheme_of(preset))},
                               .signs = true,
                               .statistics = {&hessian, nullptr, 1 << 20},
                               .pruned = {false}};
    const auto error_of = [&](const Algorithm& algorithm) {
      const QuantizedWeight result = algorithm.quantize(*backend_, problem, log_)[0];
      return output_error(x, exact, ops::decode(*backend_, result).host());
    };
    EXPECT_LT(error_of(kRefineAlgorithm), 0.9 * error_of(kGptqAlgorithm)) << preset;
  }
}

TEST_P(Refine, AnInverseUndoesItsMatrix) {
  constexpr int64_t kSize = 203;
  const Tensor x = random_normal({kSize, 2 * kSize}, 1);
  const Tensor matrix = product(x, x);
  const Tensor lower = ops::copy(*backend_, matrix);
  ASSERT_TRUE(backend_->cholesky(lower));
  const Tensor expected = random_normal({3, kSize}, 2);
  const Tensor actual = ops::copy(*backend_, product(expected, matrix));
  Inverse(*backend_, lower).apply(*backend_, actual);
  EXPECT_TRUE(near(actual, expected, 1e-4));
}

TEST_P(Refine, AimingUndoesALinearFaultInTheInputsByEitherKindOfDrift) {
  const Tensor weight = random_normal({7, 20}, 1);
  const Tensor ideal = random_normal({2000, 20}, 2);
  const Tensor fault = product(ideal, ops::scale(*reference_, random_normal({20, 20}, 3), 0.03F));
  const Tensor x = ops::subtract(*reference_, ideal, fault);
  Hessian hessian(*backend_, 20);
  hessian.add(*backend_, x);
  for (const ErrorCorrelation::Kind kind :
       {ErrorCorrelation::kInputs, ErrorCorrelation::kOutputs}) {
    const Tensor gap = kind == ErrorCorrelation::kInputs ? fault : product(fault, weight);
    ErrorCorrelation correlation(*backend_, kind, gap.columns(), 20);
    correlation.add(*backend_, gap, x);
    const Tensor aimed = LeastSquares(*backend_, {&hessian, &correlation, x.rows()}, "")
                             .corrected_weights({weight})[0];
    const auto miss = [&](const Tensor& own) {
      return reference_->difference(product(ideal, weight), product(x, own.host())).error;
    };
    EXPECT_LT(miss(aimed), 0.03 * miss(weight));
  }
}

TEST_P(Refine, RowsMakeUpForEachOtherOnlyWhereTheirErrorsAreCoupled) {
  const Tensor weight = random_normal({50, 32}, 1);
  const ScaleSearcher searcher = searcher_for(weight, scheme_of("W4A16_ASYM"));
  const RoundRows round = [&](const Tensor& rows) -> QuantizedWeight {
    const QuantParams params = searcher.search(*backend_, rows, {});
    return {ops::encode(*backend_, rows, params), params};
  };
  const auto rounded_for = [&](const Tensor& gradients) {
    Fisher fisher{{Hessian(*backend_, 50)}};
    fisher.panels[0].add(*backend_, gradients);
    return ops::decode(*backend_, sweep_rows(*backend_, weight, fisher, round)).host();
  };
  const Tensor alone = ops::decode(*backend_, round(weight)).host();
  const Tensor apart = ops::zeros(*reference_, DType::kF32, {50, 50});
  for (int64_t i = 0; i < 50; ++i) at(apart, i, i) = static_cast<float>(1 + i * 7 % 11);
  EXPECT_TRUE(same_bits(rounded_for(apart), alone));

  const Tensor few = random_normal({2, 50}, 2);
  const auto loss_of = [&](const Tensor& rounded) {
    return output_error(few, ops::transpose(*reference_, weight),
                        ops::transpose(*reference_, rounded));
  };
  EXPECT_LT(loss_of(rounded_for(few)), 0.4 * loss_of(alone));
}

TEST_P(Refine, ItsPrunerLosesLessThanSparseGptAndKeepsZeros) {
  const Tensor weight = random_normal({16, 64}, 1);
  for (int64_t j = 0; j < 12; ++j) at(weight, 3, j) = 0;
  const Tensor x = inputs(400, 64);
  Hessian hessian(*backend_, 64);
  hessian.add(*backend_, x);
  for (const Sparsity& sparsity : {Sparsity::of({2, 4}), Sparsity{0.6}}) {
    const PruningProblem problem{
        .weights = {weight}, .sparsities = {sparsity}, .statistics = {&hessian, nullptr, 1 << 20}};
    const Tensor pruned = kRefinePruner.prune(*backend_, problem, log_)[0].host();
    const Tensor swept = kSparseGptPruner.prune(*backend_, problem, log_)[0].host();
    EXPECT_LT(output_error(x, weight, pruned), 0.9 * output_error(x, weight, swept));
    EXPECT_LE(ops::count_nonzeros(*reference_, pruned),
              sparsity.kept_of(element_count(weight.shape())));
    for (int64_t j = 0; j < 12; ++j) EXPECT_EQ(std::bit_cast<uint32_t>(at(pruned, 3, j)), 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Refine, testing::ValuesIn(tuned_backends()), backend_name);

TEST(Knapsack, ItKeepsToTheBudgetAndComesWithinOneStepOfTheBest) {
  Random random(1);
  for (int round = 0; round < 20; ++round) {
    std::vector<std::vector<Option>> items(5);
    int64_t smallest = 0;
    for (std::vector<Option>& options : items) {
      const int64_t size = 1 + random.below(4);
      const double loss = std::exp(4 * random.uniform());
      for (int bits = 5; bits >= 2; --bits)
        options.push_back({size * bits, loss / (1 << 2 * bits)});
      smallest += 2 * size;
    }
    const auto total_of = [&](const auto& choice_for) {
      Option total;
      for (size_t i = 0; i < items.size(); ++i)
        total = {total.size + items[i][choice_for(i)].size,
                 total.loss + items[i][choice_for(i)].loss};
      return total;
    };
    const int64_t budget = smallest + random.below(2 * smallest);
    const std::vector<size_t> choices = fill_knapsack(items, budget);
    const Option chosen = total_of([&](size_t i) { return choices[i]; });
    EXPECT_LE(chosen.size, budget);
    // No step is larger than 4.
    for (int all = 0; all < 1 << 10; ++all) {
      const Option other = total_of([&](size_t i) { return all >> 2 * i & 3; });
      ASSERT_TRUE(other.size > budget - 4 || other.loss >= chosen.loss * (1 - 1e-12));
    }
  }
}

}  // namespace
}  // namespace burnish
