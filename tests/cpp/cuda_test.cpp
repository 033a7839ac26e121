// What only the CUDA back end has. Its kernels are in the suites that every back end runs.

#include "backend/self_check.h"
#include "base/random.h"
#include "base/threads.h"
#include "emulated_gpu.h"
#include "ops/ops.h"
#include "support.h"

namespace burnish {
namespace {

TEST(Divisors, GiveExactQuotientsBelowTwoToTheThirtyOne) {
  Random random(1);
  for (int trial = 0; trial < 20000; ++trial) {
    const auto divisor = static_cast<int>(
        trial < 1000 ? INT32_MAX >> trial % 31 : 1 + random.below(int64_t{1} << trial % 31));
    const int last = INT32_MAX / divisor * divisor;
    for (const int x : {0, divisor - 1, divisor, last - 1, last, INT32_MAX,
                        static_cast<int>(random.below(INT32_MAX))}) {
      ASSERT_EQ(cuda::Divisor(divisor).quotient(x), x / divisor) << x << " / " << divisor;
    }
  }
}

// Leaves out one kind of kernel.
class FaultyGpu final : public cuda::EmulatedGpu {
 public:
  explicit FaultyGpu(size_t lost) : lost_(lost) {}

  void launch(const cuda::Kernel& kernel, int blocks) override {
    if (kernel.index() != lost_) EmulatedGpu::launch(kernel, blocks);
  }

 private:
  size_t lost_;
};

TEST(SelfCheck, NoticesTheLossOfAnyKernel) {
  for (size_t kind = 0; kind < std::variant_size_v<cuda::Kernel>; ++kind) {
    EXPECT_TRUE(find_disagreement(*cuda::make_backend(std::make_shared<FaultyGpu>(kind)))) << kind;
  }
}

class Cuda : public BackendTest {};

TEST_P(Cuda, TheSelfCheckPasses) { EXPECT_EQ(find_disagreement(*backend_), std::nullopt); }

TEST_P(Cuda, TheHostCannotReadADevicesTensorByMistake) {
  const Tensor x = strided_normal(5, 7, 1);
  const Tensor part = backend_->upload(x).slice_rows(1, 4).slice_columns(2, 5);
  EXPECT_THROW((void)part.row(0), std::logic_error);
  EXPECT_TRUE(same_bits(part.host(), x.slice_rows(1, 4).slice_columns(2, 5)));
}

// Each buffer is dropped while copies of it may be under way, and its memory is asked for again.
TEST_P(Cuda, CopiesKeepTheirOrderWithKernelsOnEveryThread) {
  const int64_t size = GetParam() == "cuda" ? 4 << 20 : 1 << 10;
  run_with_threads(4, [&] {
    for_each_in_order(8, [&](int64_t thread) {
      Tensor sum = ops::zeros(*backend_, DType::kF32, {size});
      for (int64_t step = 1; step <= 20; ++step) {
        const Tensor term = backend_->staging(DType::kF32, {size});
        std::fill_n(term.row<float>(0), size, static_cast<float>(step * thread));
        sum = backend_->spill(ops::add(*backend_, sum, term));
      }
      const Tensor result = backend_->upload(sum).host();
      EXPECT_EQ(std::count(result.row<float>(0), result.row<float>(1), 210 * thread), size);
    });
  });
}

TEST_P(Cuda, ApproximateProductsAreThoseOfOperandsRoundedToBfloat) {
  const auto rounded = [&](const Tensor& x) {
    return ops::to_float(*reference_, ops::to_dense(*reference_, x, DType::kBF16));
  };
  Backend& approximate = backend_->with_compute_type(ComputeType::kAny16Bit);
  const Tensor x = strided_normal(33, 75, 1);
  const Tensor weight = strided_normal(21, 75, 2);
  EXPECT_TRUE(near(ops::linear(approximate, x, weight, {}).host(),
                   ops::linear(*reference_, rounded(x), rounded(weight), {})));

  const Tensor wide = strided_normal(3, 2100, 3);  // More than one strip.
  const Tensor actual = ops::zeros(approximate, DType::kF32, {2100, 2100});
  const Tensor expected = ops::zeros(*reference_, DType::kF32, actual.shape());
  approximate.syrk(wide, actual);
  make_cpu_backend()->syrk(rounded(wide), expected);
  EXPECT_TRUE(near(actual.host(), expected, 1e-5, /*lower=*/true));

  // The softmax's weights are rounded too, which leaves one part in 2^9 of each value.
  for (const int64_t width : {64, 128, 200}) {
    const AttentionShape shape{3, 1, width, 0.1F};
    const Tensor queries = rounded(random_normal({45, 3 * width}, 4));
    const std::vector<ops::AttentionSpan> spans = {
        {45, rounded(random_normal({50, width}, 5)), rounded(random_normal({50, width}, 6))}};
    EXPECT_TRUE(near(ops::attention(approximate, shape, queries, spans).host(),
                     ops::attention(*reference_, shape, queries, spans), 0x1p-9));
  }
}

TEST_P(Cuda, AGemmThatAllowsBfloat16IsAsExactAsALinearLayer) {
  for (const int64_t depth : {40, 260}) {  // Thin, and not.
    const Tensor a = strided_normal(257, depth, 1);
    const Tensor b = strided_normal(259, depth, 2);
    const Tensor expected = ops::linear(*make_cpu_backend(), a, b, {});
    for (const auto& [backend, tolerance] :
         {std::pair{backend_.get(), 0x1p-16},
          {&backend_->with_compute_type(ComputeType::kAny16Bit), 0x1p-8}}) {
      const Tensor c = backend->empty(DType::kF32, expected.shape());
      backend->gemm(a, b, {.transpose_b = true, .compute_type = ComputeType::kBFloat16}, c);
      EXPECT_TRUE(near(c.host(), expected, tolerance)) << depth;
    }
  }
}

TEST_P(Cuda, ATensorWithACastCacheAndItsSlicesGiveTheSameProducts) {
  const Tensor plain = backend_->upload(random_normal({12, 40}, 1));
  const Tensor x = backend_->with_cast_cache(plain);
  const Tensor weight = random_normal({7, 40}, 2);
  for (Backend* backend : {&backend_->with_compute_type(ComputeType::kAny16Bit), backend_.get(),
                           &backend_->with_compute_type(ComputeType::kAny16Bit)}) {
    for (const auto& [begin, end] : {std::pair{0, 12}, {0, 6}, {6, 12}, {0, 12}}) {
      EXPECT_TRUE(
          same_bits(ops::linear(*backend, x.slice_rows(begin, end), weight, {}).host(),
                    ops::linear(*backend, plain.slice_rows(begin, end), weight, {}).host()));
    }
  }
}

TEST_P(Cuda, RecurrentHeadsThatAreTooWideAreRefused) {
  const Tensor x = random_normal({1, 300}, 1);
  const Tensor one = x.slice_columns(0, 1);
  const RecurrenceShape shape{1, 1, 300, 1};
  const ops::RecurrenceSpan span{1, ops::initial_state(*backend_, shape)};
  EXPECT_TRUE(refuses(
      [&] {
        ops::recurrence(*backend_, shape, {x, x, one, one, one}, {&span, 1});
      },
      {"300", "--device cpu"}));
}

INSTANTIATE_TEST_SUITE_P(Each, Cuda, testing::Values("emulated", "cuda"), backend_name);

}  // namespace
}  // namespace burnish
