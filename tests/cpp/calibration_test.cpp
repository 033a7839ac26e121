// The kernels and statistics behind observers, smoothing and rotations.

#include "algorithms/awq_search.h"
#include "algorithms/smoothing.h"
#include "algorithms/solvers/scales.h"
#include "ops/rotation.h"
#include "quant/formats/format.h"
#include "support.h"

namespace burnish {
namespace {

Tensor identity(Backend& backend, int64_t size) {
  const Tensor matrix = ops::zeros(backend, DType::kF32, {size, size}).host();
  for (int64_t i = 0; i < size; ++i) at(matrix, i, i) = 1;
  return backend.upload(matrix);
}

std::vector<float> ramp(int64_t count) {
  std::vector<float> values;
  for (int64_t i = 0; i < count; ++i) values.push_back(0.5F + static_cast<float>(i % 7));
  return values;
}

class Calibration : public BackendTest {};

TEST_P(Calibration, ScalingAndSummariesAgreeWithTheReference) {
  for (const int64_t columns : {1, 37, 200}) {
    const Tensor x = strided_normal(139, columns, 1);
    EXPECT_TRUE(near(ops::scale(*backend_, x, ramp(139), ramp(columns)),
                     ops::scale(*reference_, x, ramp(139), ramp(columns))));
    EXPECT_TRUE(near(ops::summarize_columns(*backend_, x), ops::summarize_columns(*reference_, x)));
  }
}

TEST_P(Calibration, TheHadamardTransformMultipliesBySylvestersMatrix) {
  for (const int64_t size : {1, 2, 8, 32, 512}) {
    const Tensor matrix = ops::hadamard(*backend_, identity(*backend_, size), size).host();
    for (int64_t i = 0; i < size * size; ++i) {
      const int sign =
          std::popcount(static_cast<uint64_t>((i / size) & (i % size))) % 2 == 0 ? 1 : -1;
      ASSERT_NEAR(at(matrix, i / size, i % size), sign / std::sqrt(size), 1e-6) << size;
    }
    const Tensor x = strided_normal(5, 3 * size, 2);
    EXPECT_TRUE(near(ops::hadamard(*backend_, x, size), ops::hadamard(*reference_, x, size)));
  }
}

TEST_P(Calibration, ATraceOfHessiansIsTheSquaredNormOfTheProduct) {
  const Tensor x = random_normal({30, 45}, 1);
  const Tensor errors = random_normal({11, 45}, 2);
  Hessian inputs(*backend_, 45);
  Hessian outputs(*backend_, 45);
  inputs.add(*backend_, x);
  outputs.add(*backend_, errors);
  const Tensor product = ops::linear(*reference_, x, errors, {});
  const double expected = reference_->difference(product, product).norm;
  EXPECT_NEAR(inputs.trace_product(*backend_, outputs), expected, 1e-5 * expected);
}

// Near ties may fall either way, so the test compares the errors and not the ranges.
TEST_P(Calibration, ASearchFindsRangesAsGoodAsTheReferencesAndBetterThanMinMax) {
  for (const char* preset :
       {"W4A16", "W4A16_ASYM", "W8A8", "FP8", "FP8_BLOCK", "NVFP4A16", "MXFP4A16"}) {
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      const Scheme scheme = find_preset(preset).weights;
      const Tensor weight = random_normal({7, 256}, 3, dtype);
      const auto error = [&](Backend& backend, const Observer& observer, bool weighed) {
        const std::vector<float> importance = ramp(weighed ? 256 : 0);
        const QuantParams params = fit_scales(backend, {weight}, scheme, observer, importance)[0];
        return reference_
            ->difference(weight, ops::fake_quantize(*reference_, weight, on_host(params)))
            .error;
      };
      const Observer plain{RangeSearch{{1, 0.95F, 0.9F, 0.8F, 0.5F}}};
      const Observer odd{RangeSearch{{1, 0.8F, 0.6F}, 1.5F, 2.4F, true}};
      EXPECT_NEAR(error(*backend_, plain, false) / error(*reference_, plain, false), 1, 2e-3)
          << preset;
      EXPECT_NEAR(error(*backend_, odd, true) / error(*reference_, odd, true), 1, 2e-3) << preset;
      if (scheme.has_free_group_size()) {
        EXPECT_LT(error(*backend_, plain, false), 0.95 * error(*backend_, {}, false)) << preset;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Calibration, testing::ValuesIn(tuned_backends()), backend_name);

class Statistics : public testing::Test {
 protected:
  std::unique_ptr<Backend> backend_ = make_cpu_backend();
};

TEST_F(Statistics, EveryRotationIsOrthogonalAndAHadamardOneIsFlat) {
  Random random(1);
  // The sizes cover powers of two, both of Paley's constructions, and their doublings.
  for (const int64_t size : {1, 16, 12, 28, 36, 48, 112}) {
    for (const bool hadamard : {true, false}) {
      const Rotation rotation = hadamard ? *Rotation::random_hadamard(size, random)
                                         : Rotation::random_orthogonal(size, random);
      const Tensor ones = identity(*backend_, size);
      const Tensor matrix = rotation(*backend_, ones, false);
      EXPECT_TRUE(near(ops::linear(*backend_, matrix, matrix, {}), ones)) << size;
      EXPECT_TRUE(near(rotation(*backend_, ones, true), ops::transpose(*backend_, matrix))) << size;
      EXPECT_TRUE(near(Rotation::from_matrix(matrix, 1)(*backend_, ones, false), matrix)) << size;
      if (hadamard) {
        EXPECT_NEAR(backend_->range(matrix).magnitude(), 1 / std::sqrt(size), 1e-6) << size;
      }
    }
  }
  EXPECT_FALSE(Rotation::hadamard(12));
  EXPECT_FALSE(Rotation::random_hadamard(6, random));
}

TEST_F(Statistics, ARangeCoversAllSequencesOrIsTheirMeanByTokens) {
  for (const bool averages : {false, true}) {
    RangeStats stats({.averages = averages}, {8}, {});
    for (const auto& [low, high] : {std::pair{-1.0F, 6.0F}, {-3.0F, 2.0F}}) {
      const Tensor x = ops::zeros(*backend_, DType::kF32, {low < -2 ? 9 : 3, 2});
      at(x, 0, 1) = low;
      at(x, 2, 0) = high;
      stats.add(*backend_, x);
    }
    EXPECT_EQ(at(stats.ranges(), 0, 0), averages ? -2.5 : -3);
    EXPECT_EQ(at(stats.ranges(), 0, 1), averages ? 3 : 6);
  }
}

TEST_F(Statistics, AwqMovesWeightTowardsActiveColumnsAndLowersTheOutputError) {
  std::vector<float> loudness(128, 1);
  loudness[5] = loudness[77] = 30;
  const Tensor x = ops::scale(*backend_, random_normal({300, 128}, 1), {}, loudness);
  const Tensor weight = random_normal({40, 128}, 2);
  const Scheme scheme = find_preset("W4A16").weights;
  ColumnStats columns;
  Hessian hessian(*backend_, 128);
  columns.add(*backend_, x);
  hessian.add(*backend_, x);
  const std::vector<float> factors =
      kAwqSmoother.propose(*backend_, {{weight}, columns, {}, &hessian, scheme})[0].factors;
  EXPECT_GT(factors[5], 1.5 * factors[6]);

  const auto output_error = [&](std::vector<float> scales) {
    const Tensor scaled = ops::scale(*backend_, weight, {}, scales);
    const Tensor rounded =
        ops::fake_quantize(*backend_, scaled, fit_min_max(*backend_, scaled, scheme));
    for (float& scale : scales) scale = 1 / scale;
    return backend_
        ->difference(ops::linear(*backend_, x, weight, {}),
                     ops::linear(*backend_, ops::scale(*backend_, x, {}, scales), rounded, {}))
        .error;
  };
  EXPECT_LT(output_error(factors), 0.5 * output_error(std::vector<float>(128, 1)));
}

TEST_F(Statistics, AwqSearchChoosesTheLeastErrorAfterTheActivationAndNotBeforeIt) {
  // Positive inputs leave the second unit at zero behind a ReLU, whatever its negative weights are.
  const auto units = [&](float first, float second) {
    return ops::scale(*backend_, ops::ones(*backend_, {2, 2}), std::array{first, second}, {});
  };
  const auto relu = [](const BlockContext& context, SublayerState& state) {
    return ops::activate(context.compute, Activation::kRelu, state.outputs[0], {});
  };
  const std::vector<Stage> stages = {{nullptr, {{"up", units(1, -1)}}},
                                     {relu, {{"down", identity(*backend_, 2)}}}};
  AwqSearch awq_search(
      stages, 0, {0},
      {{{1, 1}, {units(1.1F, -1)}}, {{2, 2}, {units(2, -50)}}, {{4, 4}, {units(1, -1)}}});
  awq_search.observe(*backend_, {}, ops::ones(*backend_, {3, 2}));
  EXPECT_EQ(awq_search.winner(), (std::vector<float>{2, 2}));
}

}  // namespace
}  // namespace burnish
