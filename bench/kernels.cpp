// The CPU back end's hot kernels on one thread, beside OpenBLAS on the same shapes.

#include <benchmark/benchmark.h>
#include <cblas.h>

#include "base/random.h"
#include "base/threads.h"
#include "ops/ops.h"
#include "quant/formats/format.h"

namespace burnish {
namespace {

Tensor random_matrix(int64_t rows, int64_t columns) {
  Random random(rows + columns);
  Tensor x(DType::kF32, {rows, columns});
  for (int64_t i = 0; i < rows * columns; ++i) {
    x.row<float>(0)[i] = static_cast<float>(random.uniform() - 0.5);
  }
  return x;
}

template <typename Kernel>
void measure(benchmark::State& state, int64_t operations, Kernel kernel) {
  const std::unique_ptr<Backend> backend = make_cpu_backend();
  while (state.KeepRunning()) kernel(*backend);
  state.counters["FLOP"] = {static_cast<double>(operations),
                            benchmark::Counter::kIsIterationInvariantRate};
}

enum class Product { kOpenBlas, kDense, kPacked, kApproximate };

void linear(benchmark::State& state, Product product) {
  const auto tokens = static_cast<int>(state.range(0));
  const auto inputs = static_cast<int>(state.range(1));
  const auto outputs = static_cast<int>(state.range(2));
  const Tensor x = random_matrix(tokens, inputs);
  const Tensor dense = random_matrix(outputs, inputs);
  const Tensor out = random_matrix(tokens, outputs);
  Weight weight = dense;
  if (product == Product::kPacked) {
    const std::unique_ptr<Backend> backend = make_cpu_backend();
    const QuantParams params = ops::min_max_params(*backend, dense, Grid{4}, {1, 64});
    const BitLayout fields = BitLayout::offset_binary(4);
    const Tensor codes = ops::encode(*backend, dense, params);
    weight = PackedWeight{ops::pack(*backend, codes, fields, DType::kI32), fields, inputs, params};
  }
  measure(state, int64_t{2} * tokens * inputs * outputs, [&](Backend& backend) {
    if (product == Product::kApproximate)
      return backend.with_compute_type(ComputeType::kAny16Bit).linear(x, weight, {}, out);
    if (product != Product::kOpenBlas) return backend.linear(x, weight, {}, out);
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, tokens, outputs, inputs, 1,
                x.row<float>(0), inputs, dense.row<float>(0), inputs, 0, out.row<float>(0),
                outputs);
  });
}

void syrk(benchmark::State& state, Product product) {
  const auto tokens = static_cast<int>(state.range(0));
  const auto size = static_cast<int>(state.range(1));
  const Tensor x = random_matrix(tokens, size);
  const Tensor sum = random_matrix(size, size);
  measure(state, int64_t{tokens} * size * size, [&](Backend& backend) {
    if (product == Product::kApproximate)
      return backend.with_compute_type(ComputeType::kAny16Bit).syrk(x, sum);
    if (product != Product::kOpenBlas) return backend.syrk(x, sum);
    cblas_ssyrk(CblasRowMajor, CblasLower, CblasTrans, size, tokens, 1, x.row<float>(0), size, 1,
                sum.row<float>(0), size);
  });
}

void attention(benchmark::State& state) {
  const int64_t length = state.range(0);
  const AttentionShape shape{.heads = 9, .kv_heads = 3, .head_dim = 64, .scale = 0.125F};
  const Tensor queries = random_matrix(length, shape.heads * shape.head_dim);
  const Tensor keys = random_matrix(length, shape.kv_heads * shape.head_dim);
  const std::vector<ops::AttentionSpan> spans = {{length, keys, keys}};
  measure(state, 2 * length * length * queries.columns(),
          [&](Backend& backend) { ops::attention(backend, shape, queries, spans); });
}

enum class Step { kRange, kCover, kEncode, kPack, kDecode, kDifference };

// One step of data-free quantization, on a slab that stays in the cache.
void slab(benchmark::State& state, const char* preset, Step step) {
  const std::unique_ptr<Backend> backend = make_cpu_backend();
  const Scheme scheme = find_preset(preset).weights;
  const Tensor x = ops::to_dense(*backend, random_matrix(16, 8192), DType::kBF16);
  const Tensor out = backend->empty(x.dtype(), x.shape());
  const QuantParams params = ops::min_max_params(*backend, x, scheme.grid, scheme.group_shape());
  const Tensor codes = ops::encode(*backend, x, params);
  const int bits = scheme.grid.bits;
  const BitLayout fields = scheme.grid.floating ? BitLayout{bits} : BitLayout::offset_binary(bits);
  const PackedWeight packed{ops::pack(*backend, codes, fields, DType::kU8), fields, x.columns(),
                            params};
  while (state.KeepRunning()) {
    switch (step) {
      case Step::kRange: backend->range(x); break;
      case Step::kCover: backend->min_max_params(x, params); break;
      case Step::kEncode: backend->encode(x, params, fields, packed.packed_codes); break;
      case Step::kPack: backend->pack(codes, fields, packed.packed_codes); break;
      case Step::kDecode: backend->decode(packed, out); break;
      case Step::kDifference: backend->difference(x, packed); break;
    }
  }
  state.SetItemsProcessed(state.iterations() * x.rows() * x.columns());
}

void register_slab_steps() {
  const std::array names = {"range", "cover", "encode", "pack", "decode", "difference"};
  for (const char* preset :
       {"NVFP4A16", "MXFP4A16", "FP8_DYNAMIC", "FP8_BLOCK", "W4A16", "W4A16_ASYM", "W3A16"}) {
    for (size_t i = 0; i < names.size(); ++i) {
      const std::string name = std::string("slab/") + preset + "/" + names[i];
      benchmark::RegisterBenchmark(name.c_str(), slab, preset, static_cast<Step>(i))
          ->Unit(benchmark::kMicrosecond);
    }
  }
}

// Tokens, inputs and outputs: SmolLM2-135M's widest layer, and Llama-3-8B's square ones.
void linear_shapes(benchmark::internal::Benchmark* bench) {
  bench->Args({1024, 576, 1536})->Args({1024, 4096, 4096})->Args({1, 4096, 4096});
}

BENCHMARK_CAPTURE(linear, openblas, Product::kOpenBlas)->Apply(linear_shapes);
BENCHMARK_CAPTURE(linear, f32, Product::kDense)->Apply(linear_shapes);
BENCHMARK_CAPTURE(linear, int4, Product::kPacked)->Apply(linear_shapes);
BENCHMARK_CAPTURE(linear, approximate, Product::kApproximate)->Apply(linear_shapes);
BENCHMARK_CAPTURE(syrk, openblas, Product::kOpenBlas)->ArgsProduct({{1024}, {576, 4096}});
BENCHMARK_CAPTURE(syrk, f32, Product::kDense)->ArgsProduct({{1024}, {576, 4096}});
BENCHMARK_CAPTURE(syrk, approximate, Product::kApproximate)->ArgsProduct({{1024}, {576, 4096}});
BENCHMARK(attention)->Name("attention/f32")->Arg(512)->Arg(2048);

}  // namespace
}  // namespace burnish

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  benchmark::SetDefaultTimeUnit(benchmark::kMillisecond);
  burnish::register_slab_steps();
  openblas_set_num_threads(1);
  burnish::run_with_threads(1, [] {
    benchmark::AddCustomContext("back end", burnish::make_cpu_backend()->description());
    benchmark::RunSpecifiedBenchmarks();
  });
}
