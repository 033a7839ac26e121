// The kernels and the solver that prune, and those that store sparse matrices.

#include "ops/sparse.h"

#include "algorithms/algorithm.h"
#include "algorithms/pruner.h"
#include "base/random.h"
#include "pipeline/job.h"
#include "pipeline/output/zeros.h"
#include "quant/formats/bitmask.h"
#include "support.h"

namespace burnish {
namespace {

// Few distinct values, so that there are ties and zeros of both signs.
Tensor coarse(int64_t rows, int64_t columns, uint64_t seed) {
  Tensor x = strided_normal(rows, columns, seed);
  for (int64_t i = 0; i < rows * columns; ++i) {
    float& value = at(x, i / columns, i % columns);
    value = std::round(value);
  }
  return x;
}

class Sparse : public BackendTest {
 protected:
  // Of inputs whose neighbouring columns are much alike.
  Hessian hessian_of(Backend& backend, int64_t columns) {
    const Tensor noise = random_normal({3 * columns, columns + 1}, 9);
    inputs_ =
        ops::add(*reference_, noise.slice_columns(0, columns), noise.slice_columns(1, columns + 1));
    Hessian hessian(backend, columns);
    hessian.add(backend, inputs_);
    return hessian;
  }

  double output_error(const Tensor& weight, const Tensor& changed) {
    return reference_
        ->difference(ops::linear(*reference_, inputs_, weight, {}),
                     ops::linear(*reference_, inputs_, changed, {}))
        .error;
  }

  Tensor inputs_;
};

TEST_P(Sparse, TheLargestAreKeptAndAmongEqualsTheLater) {
  for (const Tensor& x : {strided_normal(12, 120, 1), coarse(12, 120, 2)}) {
    for (const auto& [part, count] : std::vector<std::pair<GroupShape, int64_t>>{{{1, 4}, 2},
                                                                                 {{1, 8}, 7},
                                                                                 {{1, 6}, 1},
                                                                                 {{1, 1}, 1},
                                                                                 {{1}, 77},
                                                                                 {{4, 1}, 3},
                                                                                 {{6, 40}, 240},
                                                                                 {{}, 0},
                                                                                 {{}, 1},
                                                                                 {{}, 720},
                                                                                 {{}, 1440},
                                                                                 {{}, 1301}}) {
      EXPECT_TRUE(same_bits(ops::keep_largest(*backend_, x, part, count),
                            ops::keep_largest(*reference_, x, part, count)))
          << part.rows << " x " << part.columns << ", " << count;
    }
  }
  const Tensor x = ops::ones(*reference_, {1, 40});
  at(x, 0, 0) = NAN;
  at(x, 0, 1) = -INFINITY;
  const Tensor mask = ops::keep_largest(*backend_, x, {}, 3).host();
  EXPECT_EQ(mask.row<int8_t>(0)[0] + mask.row<int8_t>(0)[1] + mask.row<int8_t>(0)[39], 3);
  at(x, 0, 2) = NAN;
  EXPECT_EQ(std::bit_cast<uint32_t>(at(ops::masked(*backend_, x, mask).host(), 0, 2)), 0);
}

TEST_P(Sparse, NonzerosOfEveryWidthAreMarkedCompactedAndExpanded) {
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF8E4M3, DType::kI8}) {
    for (const int64_t columns : {1, 7, 64, 300, 515}) {
      const Tensor values = coarse(5, columns, columns);
      const Tensor x = Tensor(dtype, {5, columns + 1}).slice_columns(1, columns + 1);
      const Tensor expected(dtype, x.shape());
      const DType written = dtype == DType::kI8 ? DType::kF8E4M3 : dtype;  // Its -0 is -128.
      for (int64_t i = 0; i < 5 * columns; ++i) {
        const float value = i < columns ? 0 : at(values, i / columns, i % columns);
        store_float(written, x.row(i / columns), i % columns, value);
        store_float(written, expected.row(0), i, value == 0 && dtype != DType::kI8 ? 0 : value);
      }
      const ops::IndexedBitmask marks = ops::mark_nonzeros(*backend_, x);
      const ops::IndexedBitmask plain = ops::mark_nonzeros(*reference_, x);
      EXPECT_EQ(marks.starts, plain.starts);
      EXPECT_TRUE(same_bits(marks.bitmask, plain.bitmask));
      const Tensor kept = ops::compact(*backend_, x, marks);
      EXPECT_TRUE(same_bits(kept, ops::compact(*reference_, x, plain)));
      backend_->sparse().expand(kept, marks.bitmask, marks.starts, x);
      EXPECT_TRUE(same_bits(x, expected)) << name_of(dtype) << columns;
    }
  }
}

TEST_P(Sparse, SparseGptAgreesWithTheReferenceAndBeatsMagnitude) {
  const Tensor weight = random_normal({21, 72}, 1);
  const auto pruned = [&](Backend& backend, const Pruner& pruner, const Sparsity& sparsity) {
    Log log;
    const Hessian hessian = hessian_of(backend, 72);
    return pruner
        .prune(backend, {"", {weight}, {sparsity}, {.slab_columns = 48}, {}, {&hessian}}, log)[0]
        .host();
  };
  for (const Sparsity& sparsity :
       {Sparsity{0.5}, Sparsity::of({2, 4}), Sparsity::of({3, 8}), Sparsity::of({3, 6})}) {
    const Tensor result = pruned(*backend_, kSparseGptPruner, sparsity);
    EXPECT_TRUE(near(result, pruned(*reference_, kSparseGptPruner, sparsity), 1e-3));
    EXPECT_EQ(ops::count_nonzeros(*reference_, result),
              sparsity.kept_of(element_count(weight.shape())));
    EXPECT_LT(output_error(weight, result),
              0.9 * output_error(weight, pruned(*backend_, kMagnitudePruner, sparsity)));
  }
}

// With only the first column removed, the rest must solve the normal equations: H (w - q) is zero
// everywhere else.
TEST_P(Sparse, TheWeightsAfterARemovedOneAreTheLeastSquaresAnswer) {
  const Tensor weight = ops::ones(*reference_, {1, 40});
  at(weight, 0, 0) = 0.05F;
  const HessianFactor factor = *hessian_of(*backend_, 40).factor(*backend_, 0, false);
  const Tensor error = ops::subtract(
      *reference_, weight, prune_columns(*backend_, weight, factor, {1.0 / 40}, 40).host());
  ASSERT_EQ(at(error, 0, 0), 0.05F);
  const Tensor slope(DType::kF32, {1, 40});
  reference_->gemm(ops::linear(*reference_, error, inputs_, {}), inputs_, {}, slope);
  EXPECT_LT(reference_->range(slope.slice_columns(1, 40)).magnitude(), 1e-3 * at(slope, 0, 0));
}

TEST_P(Sparse, ZerosOutliveSparseGptAndGptq) {
  Log log;
  const Tensor weight =
      remove_least(*reference_, random_normal({9, 64}, 1), {}, Sparsity::of({2, 4}), false);
  const Tensor mask = ops::nonzero_mask(*reference_, weight);
  const Hessian hessian = hessian_of(*backend_, 64);
  const auto revives = [&](const Tensor& x) {
    return reference_->difference(x, ops::masked(*reference_, x, mask)).count > 0;
  };
  EXPECT_FALSE(
      revives(kSparseGptPruner.prune(*backend_, {"", {weight}, {{0.7}}, {}, {}, {&hessian}}, log)[0]
                  .host()));
  for (const char* preset : {"W4A16_ASYM", "FP8_DYNAMIC"}) {
    const QuantParams params = fit_min_max(*backend_, weight, find_preset(preset).weights);
    for (const bool pruned : {true, false}) {
      const Tensor codes =
          kGptqAlgorithm
              .quantize(*backend_, {"", {weight}, {params}, false, {&hessian}, {}, {pruned}},
                        log)[0]
              .codes;
      EXPECT_EQ(revives(ops::decode(*reference_, {codes.host(), on_host(params)})), !pruned)
          << preset;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Sparse, testing::ValuesIn(tuned_backends()), backend_name);

class SparseFiles : public testing::Test {
 protected:
  Source write(const std::string& name, const Json& config, const Tensors& tensors) {
    write_model(folder_.path() / name, config, tensors);
    return Source(Checkpoint(folder_.path() / name));
  }

  std::unique_ptr<Backend> backend_ = make_cpu_backend();
  TemporaryFolder folder_;
};

TEST_F(SparseFiles, TheCheckOfWrittenZerosNoticesARevivedWeightAndALostPattern) {
  const std::string layer = "model.layers.1.mlp.up_proj";
  Tensors tensors = random_weights(tiny_config());
  const Source dense = write("dense", tiny_config(), tensors);
  Tensor& weight = tensors.at(layer + ".weight");
  weight = remove_least(*backend_, weight, {}, {0.5}, false);
  const Source pruned = write("pruned", tiny_config(), tensors);
  run_job({}, [&](Job& job) {
    EXPECT_EQ(check_zeros(job, dense, pruned, {{layer, {}}}), 0.5);
    EXPECT_THROW(check_zeros(job, pruned, dense, {{layer, {}}}), std::logic_error);
    EXPECT_THROW(check_zeros(job, dense, pruned, {{layer, {2, 4}}}), std::logic_error);
  });
}

TEST_F(SparseFiles, AnyDamagedByteOfAMaskShapeOrOffsetIsRefusedOrReadWithinBounds) {
  Random random(1);
  int refused = 0;
  for (int trial = 0; trial < 120; ++trial) {
    const BitmaskFormat& format = trial % 2 == 0 ? kBitmask : kBitmask24;
    const Tensor x =
        remove_least(*backend_, random_normal({6, 44}, trial), {}, Sparsity::of({2, 4}), false);
    const ops::IndexedBitmask marks = *mark_rows(*backend_, format, x);
    const SparseTensor tensor{&format, "a", {"a.weight", x.dtype(), x.shape()}, marks.count()};
    Tensors parts;
    store_sparse_rows(*backend_, tensor, 0, 0, x, marks,
                      [&](const std::string& name, int64_t /*offset*/, const Tensor& part) {
                        parts[name] = part;
                      });
    const std::vector<TensorInfo> layout = tensor.layout();
    const std::span<std::byte> bytes =
        parts.at(layout[1 + random.below(std::ssize(layout) - 1)].name).bytes();
    if (trial > 1)
      bytes[random.below(std::ssize(bytes))] ^= static_cast<std::byte>(1 << random.below(8));
    const Json sparsity = Json::object({{"format", std::string(format.name)}});
    const auto read = [&] {
      return write("m",
                   Json::object(
                       {{"quantization_config", Json::object({{"sparsity_config", sparsity}})}}),
                   parts)
          .checkpoint()
          .read("a.weight");
    };
    if (trial <= 1) {
      EXPECT_TRUE(same_bits(read(), x));
    } else {
      refused += refuses(read, {"`a."}) ? 1 : 0;
    }
  }
  EXPECT_GT(refused, 100);  // A slightly wider row is still a valid matrix.
}

}  // namespace
}  // namespace burnish
