// Compares each optimised kernel with the reference, on shapes that leave partial tiles everywhere.

#include <limits>

#include "base/random.h"
#include "ops/ops.h"
#include "quant/weights/compact_weight.h"
#include "support.h"

namespace burnish {
namespace {

class Kernels : public BackendTest {
 protected:
  template <typename Compute>
  testing::AssertionResult agree(Compute compute, double tolerance = 1e-5) {
    return near(compute(*backend_), compute(*reference_), tolerance);
  }
  template <typename Compute>
  testing::AssertionResult agree_exactly(Compute compute) {
    return same_bits(compute(*backend_), compute(*reference_));
  }

  PackedWeight packed_normal(int64_t rows, int64_t columns, Grid grid, int64_t groups,
                             DType dtype) {
    const Tensor weight = random_normal({rows, columns}, 7, dtype);
    const QuantParams params =
        ops::min_max_params(*reference_, weight, grid, {1, columns / groups});
    const BitLayout layout =
        grid.floating ? BitLayout{grid.bits} : BitLayout::offset_binary(grid.bits);
    const Tensor codes = ops::encode(*reference_, weight, params);
    return {ops::pack(*reference_, codes, layout, DType::kI32), layout, columns, params};
  }

  Tensor positive_definite(int64_t size) {
    Tensor a = ops::zeros(*backend_, DType::kF32, {size, size});
    const Tensor x = random_normal({size + 50, size}, 3);
    backend_->gemm(x, x, {.transpose_a = true}, a);
    return a.host();
  }
};

TEST_P(Kernels, GemmAgreesInEveryTransposition) {
  for (const auto& [m, n, k] : std::vector<std::array<int64_t, 3>>{
           {1, 1, 1}, {7, 65, 33}, {55, 200, 9}, {13, 17, 700}, {7, 1600, 5}}) {
    for (int variant = 0; variant < 8; ++variant) {
      const GemmOptions options{.transpose_a = (variant & 1) != 0,
                                .transpose_b = (variant & 2) != 0,
                                .accumulate = (variant & 4) != 0,
                                .alpha = -0.5F};
      const Tensor a = options.transpose_a ? strided_normal(k, m, 1) : strided_normal(m, k, 1);
      const Tensor b = options.transpose_b ? strided_normal(n, k, 2) : strided_normal(k, n, 2);
      const Tensor start = random_normal({m, n}, 3);
      EXPECT_TRUE(agree([&](Backend& backend) {
        Tensor c = ops::copy(backend, start);
        backend.gemm(a, b, options, c);
        return c;
      })) << variant;
    }
  }
}

TEST_P(Kernels, LinearAgreesForEveryKindOfWeight) {
  const int64_t inputs = 690;  // Deep enough for two steps, which then start inside a group.
  std::vector<Weight> weights;
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
    weights.emplace_back(random_normal({19, inputs}, 1, dtype));
    weights.emplace_back(packed_normal(19, inputs, {4, false}, 23, dtype));
  }
  weights.emplace_back(packed_normal(70, inputs, {3, true}, 1, DType::kBF16));
  // Four-bit codes in groups of whole vectors have their own kernel.
  weights.emplace_back(packed_normal(9, 672, {4, false}, 21, DType::kBF16));
  weights.emplace_back(packed_normal(9, 672, {4, true}, 1, DType::kF16));
  weights.emplace_back(packed_normal(9, 672, {4, true, true, Scaling::kNested}, 42, DType::kBF16));
  weights.emplace_back(packed_normal(9, inputs, {8, true, true}, 1, DType::kBF16));
  for (const int bits : {3, 4}) {
    const Tensor packed_codes = packed_normal(9, inputs, {bits}, 1, DType::kF32).packed_codes;
    weights.emplace_back(PackedWeight{
        packed_codes, {bits}, inputs, {.grid = {bits}, .table = random_normal({9, 1 << bits}, 5)}});
  }
  for (const Weight& weight : weights) {
    for (const int64_t tokens : {1, 6, 7}) {
      const Tensor x = strided_normal(tokens, input_width(weight), 2);
      const Tensor bias = tokens == 6 ? Tensor() : random_normal({output_width(weight)}, 3);
      const Tensor actual = ops::linear(*backend_, x, weight, bias).host();
      const auto is_product_with = [&](const Weight& own) {
        return near(actual, ops::linear(*reference_, x, own, bias),
                    backend_->device_memory() ? 5e-5 : 1e-5);
      };
      // For a few tokens, a kernel may skip rounding the dequantized values of integer codes.
      Weight unrounded = weight;
      if (auto* packed = std::get_if<PackedWeight>(&unrounded); packed != nullptr && tokens < 7 &&
                                                                !packed->params.grid.floating &&
                                                                packed->params.scales.defined())
        packed->params.scales = ops::to_float(*reference_, packed->params.scales);
      EXPECT_TRUE(is_product_with(weight) || is_product_with(unrounded)) << tokens;
    }
  }
}

TEST_P(Kernels, ACompactWeightIsSmallerAndGivesTheSameProduct) {
  const Tensor dense = random_normal({200, 2100}, 1);  // Large enough for several slabs.
  const Tensor pruned =
      ops::masked(*reference_, dense, ops::keep_largest(*reference_, dense, {1, 4}, 2));
  const QuantParams params = ops::min_max_params(*reference_, pruned, {}, {128, 128});
  const Tensor x = strided_normal(2, 2100, 2);
  const Tensor bias = random_normal({1, 200}, 3);
  EXPECT_EQ(CompactWeight::of(*backend_, dense), nullptr);
  EXPECT_EQ(CompactWeight::of(*backend_, pruned)->bytes(), 200 * (2100 * 2 + 263));
  for (const Weight& weight :
       {Weight(pruned),
        Weight(PackedWeight{ops::encode(*reference_, pruned, params), {}, 2100, params})})
    EXPECT_TRUE(near(CompactWeight::of(*backend_, weight)->multiply(*backend_, x, bias).host(),
                     ops::linear(*reference_, x, weight, bias)));
}

TEST_P(Kernels, SyrkAddsToTheLowerTriangle) {
  for (const auto& [tokens, size] : {std::pair{1, 1}, {700, 37}, {9, 203}, {1, 1555}}) {
    const Tensor x = strided_normal(tokens, size, 1);
    const Tensor expected = ops::zeros(*reference_, DType::kF32, {size, size});
    for (int64_t i = 0; i < size; ++i) at(expected, i, i / 2) = 5;
    const Tensor actual = ops::copy(*backend_, expected);
    backend_->syrk(x, actual);
    reference_->syrk(x, expected);
    EXPECT_TRUE(near(actual, expected, 1e-5, /*lower=*/true));
  }
}

TEST_P(Kernels, CholeskyAgreesAndRefusesIndefiniteMatrices) {
  for (const int64_t size : {1, 30, 141}) {
    const Tensor a = positive_definite(size);
    const Tensor actual = ops::copy(*backend_, a);
    const Tensor expected = copy_of(a);
    ASSERT_TRUE(backend_->cholesky(actual));
    ASSERT_TRUE(reference_->cholesky(expected));
    EXPECT_TRUE(near(actual, expected, 1e-4, /*lower=*/true));
    for (const float bad : {-1.0F, NAN}) {
      at(a, size - 1, size - 1) = bad;
      EXPECT_FALSE(backend_->cholesky(copy_of(a)));
    }
  }
}

TEST_P(Kernels, ReorderingReadsOnlyTheLowerTriangle) {
  const int64_t size = 150;
  const Tensor a = random_normal({size, size}, 1);
  std::vector<int32_t> order(size);
  for (int32_t i = 0; i < size; ++i) order[i] = i;
  Random(1).shuffle(order);
  const std::vector<float> diagonal = backend_->diagonal(a);
  EXPECT_EQ(diagonal, reference_->diagonal(a));
  const Tensor actual(DType::kF32, a.shape());
  const Tensor expected(DType::kF32, a.shape());
  reference_->reorder_symmetric(a, order, diagonal, expected);
  backend_->reorder_symmetric(a, order, diagonal, actual);
  EXPECT_TRUE(near(actual, expected, 0, /*lower=*/true));
}

TEST_P(Kernels, TransposeAndGatherMoveEveryElementSize) {
  const Tensor bytes = random_normal({67, 131}, 1);
  for (const DType dtype : {DType::kF32, DType::kI32, DType::kBF16, DType::kI8}) {
    const Tensor x(dtype, {67, 131});
    std::copy_n(bytes.bytes().begin(), x.bytes().size(), x.bytes().begin());
    EXPECT_TRUE(agree_exactly([&](Backend& backend) { return ops::transpose(backend, x); }));
    EXPECT_TRUE(agree_exactly([&](Backend& backend) {
      return ops::gather_rows(backend, x, std::array{66, 0, 3, 3});
    }));
  }
}

TEST_P(Kernels, EverySixteenBitValueWidensExactlyOrIsFoundNotFinite) {
  for (const DType dtype : {DType::kBF16, DType::kF16}) {
    const Tensor finite(dtype, {1, 1 << 16});
    const Tensor probe = ops::zeros(*reference_, dtype, {3, 21});
    for (int bits = 0; bits < 1 << 16; ++bits) {
      uint16_t& value = finite.row<uint16_t>(0)[bits] = static_cast<uint16_t>(bits);
      if (std::isfinite(load_float(dtype, &value, 0))) continue;
      std::swap(probe.row<uint16_t>(0)[bits % 63], value);
      ASSERT_EQ(backend_->find_non_finite(probe), bits % 63);
      probe.row<uint16_t>(0)[bits % 63] = 0;
    }
    EXPECT_FALSE(backend_->find_non_finite(finite));
    EXPECT_TRUE(agree_exactly([&](Backend& backend) { return ops::to_float(backend, finite); }));
  }
  const Tensor x = strided_normal(4, 37, 1);
  at(x, 1, 0) = -std::numeric_limits<float>::max();
  EXPECT_FALSE(backend_->find_non_finite(x));
  at(x, 2, 36) = -INFINITY;
  EXPECT_EQ(backend_->find_non_finite(x), 2 * 37 + 36);
}

TEST_P(Kernels, ElementwiseLayersAgree) {
  const Tensor x = strided_normal(5, 114, 1);
  const Tensor y = strided_normal(5, 114, 2);
  const Tensor gain = random_normal({38}, 3);
  const Tensor rotation = random_normal({5, 38}, 4);
  EXPECT_TRUE(agree_exactly([&](Backend& backend) { return ops::add(backend, x, y); }));
  for (const RotaryShape shape : {RotaryShape{38}, {57, 0, true}, {57, 19}, {114, 50, true}})
    EXPECT_TRUE(agree([&](Backend& backend) { return ops::rotate(backend, shape, x, rotation); }));
  for (const NormKind kind : {NormKind::kRms, NormKind::kLayer}) {
    const Tensor bias = kind == NormKind::kLayer ? random_normal({38}, 5) : Tensor();
    EXPECT_TRUE(agree(
        [&](Backend& backend) { return ops::normalize(backend, kind, 0.1F, x, gain, bias); }));
  }
  const Tensor wide = strided_normal(3, 1100, 6);
  EXPECT_TRUE(agree([&](Backend& backend) {
    return ops::normalize(backend, NormKind::kLayer, 0.1F, wide, wide.slice_rows(0, 1), {});
  }));
  const Tensor extremes(DType::kF32, {1, 4});
  std::copy_n(std::array{-1e9F, -200.0F, 0.0F, 200.0F}.begin(), 4, extremes.row<float>(0));
  for (const Activation kind : std::vector<Activation>{Activation::kSilu,
                                                       Activation::kGelu,
                                                       Activation::kGeluTanh,
                                                       Activation::kRelu,
                                                       Activation::kIdentity,
                                                       Activation::kSigmoid,
                                                       {Activation::kSoftCap, 2},
                                                       {Activation::kClamp, 0.5, 1},
                                                       {Activation::kCappedSwish, 1},
                                                       {Activation::kCappedSilu, 1},
                                                       {Activation::kSiluOfCapped, 1},
                                                       {Activation::kSignedRoot, 0.1F},
                                                       Activation::kReluSquared,
                                                       Activation::kSoftplus,
                                                       Activation::kExp}) {
    EXPECT_TRUE(agree([&](Backend& backend) { return ops::activate(backend, kind, x, y); }, 1e-6));
    EXPECT_TRUE(
        agree([&](Backend& backend) { return ops::activate(backend, kind, extremes, {}); }));
  }
}

TEST_P(Kernels, AttentionAgreesWithGroupsWindowsAndCachedKeys) {
  // `lengths` holds each sequence's number of queries and of keys.
  const auto check = [&](AttentionShape shape, const std::vector<std::pair<int, int>>& lengths,
                         bool bidirectional = false) {
    std::vector<ops::AttentionSpan> spans;
    int64_t rows = 0;
    for (const auto& [fresh, total] : lengths) {
      spans.push_back({fresh, strided_normal(total, shape.kv_heads * shape.head_dim, rows + 1),
                       strided_normal(total, shape.kv_heads * shape.head_dim, rows + 2),
                       bidirectional});
      rows += fresh;
    }
    const Tensor queries = strided_normal(rows, shape.heads * shape.head_dim, 0);
    // A GPU's scores have 16 significant bits, and the softmax magnifies their errors.
    return agree([&](Backend& backend) { return ops::attention(backend, shape, queries, spans); },
                 backend_->device_memory() ? 5e-5 : 1e-5);
  };
  EXPECT_TRUE(check({4, 2, 10, 0.3F, 0}, {{1, 1}, {70, 70}, {3, 40}, {5, 90}}));
  EXPECT_TRUE(check({2, 1, 70, 0.1F, 9}, {{30, 100}, {2, 30}, {5, 5}}));
  EXPECT_TRUE(check({1, 1, 4, 2.0F, 0}, {{50, 1100}}));
  EXPECT_TRUE(check({3, 1, 131, 0.1F, 0}, {{7, 40}}));
  EXPECT_TRUE(check({2, 1, 300, 0.05F, 9}, {{7, 40}, {3, 3}}));
  EXPECT_TRUE(check({2, 1, 10, 0.3F, 0, 1.5F}, {{1, 9}, {40, 50}}));
  EXPECT_TRUE(
      check({4, 2, 10, 0.3F, 20, 0, {{0.5F}, {0, 2}, {0.1F, -1}, {}}}, {{2, 30}, {40, 50}}));
  EXPECT_TRUE(
      check({4, 2, 10, 0.3F, 0}, {{70, 70}, {3, 40}, {90, 5}, {2, 1}}, /*bidirectional=*/true));
  EXPECT_TRUE(check({2, 1, 72, 0.1F, 9}, {{30, 100}, {4, 30}}, /*bidirectional=*/true));
}

TEST_P(Kernels, AttentionToChosenKeysEqualsAttentionToOnlyThoseKeys) {
  const AttentionShape shape{4, 2, 10, 0.3F};
  const Tensor queries = strided_normal(2, 40, 1);
  const Tensor keys = strided_normal(9, 20, 2);
  const Tensor values = strided_normal(9, 20, 3);
  const std::vector<std::vector<int32_t>> chosen = {{7, 0, 3}, {2, 8, 5}};
  const Tensor indices(DType::kF32, {2, 3});
  std::vector<ops::AttentionSpan> gathered;
  for (int64_t i = 0; i < 2; ++i) {
    std::ranges::copy(chosen[i], indices.row<float>(i));
    gathered.push_back({1, ops::gather_rows(*reference_, keys, chosen[i]),
                        ops::gather_rows(*reference_, values, chosen[i])});
  }
  const ops::AttentionSpan sparse{2, keys, values, false, {indices}};
  EXPECT_TRUE(near(ops::attention(*backend_, shape, queries, {&sparse, 1}),
                   ops::attention(*reference_, shape, queries, gathered), 5e-5));
}

TEST_P(Kernels, RecurrencesAgreeAndContinueFromTheirState) {
  constexpr int64_t kTokens = 60;
  const Tensor keys = ops::scale(*reference_, strided_normal(kTokens, 38, 1), 0.2F);
  // The larger the gain, the more of the results are very near 0 or 1.
  const auto fractions = [&](int64_t columns, float gain) {
    return ops::activate(*reference_, Activation::kSigmoid,
                         ops::scale(*reference_, strided_normal(kTokens, columns, 5), gain), {});
  };
  const auto run = [&](Backend& backend, const RecurrenceShape& shape,
                       const std::vector<int64_t>& ends) {
    const Tensor state = random_normal({76, 37}, 2);
    Tensor out(DType::kF32, {kTokens, 296});
    int64_t begin = 0;
    for (const int64_t end : ends) {
      const auto own = [&](const Tensor& x) { return x.slice_rows(begin, end); };
      const RecurrenceSequence sequence{own(strided_normal(kTokens, 38, 3)),
                                        own(keys),
                                        own(strided_normal(kTokens, 148, 4)),
                                        own(fractions(4 * shape.decays_per_head(), 30)),
                                        own(fractions(4, 1)),
                                        state,
                                        own(out).slice_columns(0, 148),
                                        own(out).slice_columns(148, 296)};
      backend.recurrence(shape, {&sequence, 1});
      begin = end;
    }
    return out;
  };
  using enum RecurrenceShape::Decays;
  for (const RecurrenceShape::Decays decays : {kPerHead, kPerKeyChannel, kPerValueChannel}) {
    for (const bool delta_rule : {false, true}) {
      const RecurrenceShape shape{2, 4, 19, 37, delta_rule, decays};
      EXPECT_TRUE(near(run(*backend_, shape, {5, 6, kTokens}), run(*reference_, shape, {kTokens})));
    }
  }
}

TEST_P(Kernels, ConvolutionAgrees) {
  for (const Tensor& bias : {Tensor(), strided_normal(1, 37, 3)}) {
    EXPECT_TRUE(agree([&](Backend& backend) {
      return ops::convolve(backend, strided_normal(9, 37, 1), strided_normal(4, 37, 2), bias);
    }));
  }
}

TEST_P(Kernels, OperationsOnRunsAgree) {
  for (const int64_t width : {1, 5, 37, 1100}) {
    const Tensor x = strided_normal(7, 3 * width, 1);
    const Tensor y = strided_normal(7, 2 * width, 2);
    const Tensor weights = strided_normal(7, 6, 3);
    for (const bool transposed : {false, true}) {
      EXPECT_TRUE(agree(
          [&](Backend& backend) { return ops::mix_runs(backend, width, weights, x, transposed); }));
    }
    EXPECT_TRUE(agree([&](Backend& backend) { return ops::dot_runs(backend, width, x, y); }));
    // Without its maximum, the exponentials of such values would overflow.
    EXPECT_TRUE(agree([&](Backend& backend) {
      return ops::softmax_across_runs(backend, width, ops::shift(backend, x, 200));
    }));
  }
}

TEST_P(Kernels, LinearOnAFewTokensAgreesForEveryGroupShapeAndBitWidth) {
  for (const Grid grid :
       {Grid{4}, Grid{4, false}, Grid{8}, Grid{8, false}, Grid{8, true, true},
        Grid{4, true, true, Scaling::kNested}, Grid{4, true, true, Scaling::kPowerOfTwo}}) {
    for (const GroupShape group_shape : {GroupShape{1, 16}, GroupShape{1, 128}, GroupShape{1, 24},
                                         GroupShape{8, 32}, GroupShape{1}, GroupShape{}}) {
      const Tensor weight = random_normal({37, 300}, 1);
      const ScaleFormat format(grid, grid.scaling == Scaling::kNested ? 30 : 1);
      const QuantParams params = ops::min_max_params(*reference_, weight, format, group_shape);
      const BitLayout layout = grid.floating || (grid.bits == 8 && grid.symmetric)
                                   ? BitLayout{grid.bits}
                                   : BitLayout::offset_binary(grid.bits);
      const PackedWeight packed{ops::pack(*reference_, {{}, params, weight}, layout, DType::kU8),
                                layout, 300, params};
      EXPECT_TRUE(agree([&](Backend& backend) {
        return ops::linear(backend, strided_normal(3, 300, 2), packed, random_normal({1, 37}, 3));
      })) << grid.bits
          << " bits in " << group_shape.columns;
    }
  }
}

TEST_P(Kernels, ScoresAndSamplesAgree) {
  for (const int64_t size : {3, 2500}) {
    const Tensor logits = strided_normal(6, size, 1);
    const Tensor other = strided_normal(6, size, 2);
    at(logits, 0, 1) = at(other, 0, 1) = 90;
    at(logits, 1, 1) = at(logits, 1, 2) = 9;
    const std::vector<int32_t> targets = {0, 1, 2, 2, 1, 0};
    const std::vector<TokenScore> actual = backend_->score(logits, other, targets);
    const std::vector<TokenScore> expected = reference_->score(logits, other, targets);
    for (size_t i = 0; i < targets.size(); ++i) {
      EXPECT_NEAR(actual[i].loss, expected[i].loss, 1e-5);
      EXPECT_NEAR(actual[i].reference_loss, expected[i].reference_loss, 1e-5);
      EXPECT_NEAR(actual[i].kl, expected[i].kl, 1e-5);
      EXPECT_EQ(actual[i].agrees, expected[i].agrees);
    }
    EXPECT_EQ(backend_->score(logits, logits, targets)[3].kl, 0);
    EXPECT_NEAR(backend_->score(logits, {}, targets)[3].loss, expected[3].loss, 1e-5);
    const std::vector<double> draws = {0.5, 0.7, 0, 0.25, 0.61, 0.999};
    for (const float temperature : {0.0F, 0.7F}) {
      EXPECT_EQ(backend_->sample(logits, temperature, draws),
                reference_->sample(logits, temperature, draws));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Tuned, Kernels, testing::ValuesIn(tuned_backends()), backend_name);

}  // namespace
}  // namespace burnish
