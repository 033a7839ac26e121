// The CUDA back end's kernels on Llama-3-8B's shapes, with their tensors already on the GPU.

#include <benchmark/benchmark.h>

#include <chrono>
#include <cstdio>
#include <functional>

#include "algorithms/algorithm.h"
#include "backend/cuda/gpu.h"
#include "backend/self_check.h"
#include "base/random.h"
#include "burnish/error.h"
#include "quant/formats/format.h"

namespace burnish {
namespace {

constexpr int64_t kTokens = 8192;
constexpr int64_t kLength = 2048;
constexpr int64_t kWidth = 4096;
constexpr int64_t kHidden = 14336;
constexpr int64_t kSide = 8192;  // Of the matrix that is packed: several times the GPU's cache.

// Random rows, in a random order with repeats.
Tensor random_matrix(Backend& backend, int64_t rows, int64_t columns, DType dtype = DType::kF32) {
  Random random(rows + columns);
  const Tensor some(DType::kF32, {std::min<int64_t>(rows, 509), columns});
  std::generate(some.row<float>(0), some.row<float>(some.rows()),
                [&] { return static_cast<float>(random.uniform() - random.uniform()); });
  std::vector<int32_t> order(rows);
  for (int32_t& row : order) row = static_cast<int32_t>(random.below(some.rows()));
  return ops::to_dense(backend, ops::gather_rows(backend, some, order), dtype);
}

// `work` is the operations, or the bytes read and written, of one call.
void add(Backend& backend, const std::string& name, const char* unit, int64_t work,
         std::function<void()> call) {
  benchmark::RegisterBenchmark(
      name.c_str(),
      [&backend, unit, work, call = std::move(call)](benchmark::State& state) {
        constexpr int kCalls = 4;
        call();
        backend.wait();
        while (state.KeepRunningBatch(kCalls)) {
          for (int i = 0; i < kCalls; ++i) call();
          if (state.iterations() >= state.max_iterations) backend.wait();
        }
        state.counters[unit] = {static_cast<double>(work),
                                benchmark::Counter::kIsIterationInvariantRate};
      })
      ->UseRealTime()
      ->Unit(benchmark::kMillisecond);
}

void add_codes(Backend& b) {
  const Tensor x = random_matrix(b, kSide, kSide, DType::kBF16);
  const Tensor out = b.empty(x.dtype(), x.shape());
  const int64_t dense = x.storage_bytes();
  add(b, "copy", "B", 2 * dense, [=, &b] { b.copy(x, out); });
  add(b, "range", "B", dense, [=, &b] { b.range(x); });
  for (const std::string preset :
       {"NVFP4A16", "MXFP4A16", "W4A16", "W3A16", "FP8_DYNAMIC", "FP8_BLOCK"}) {
    const Scheme scheme = find_preset(preset).weights;
    const Grid grid = scheme.grid;
    const BitLayout fields =
        grid.floating ? BitLayout{grid.bits} : BitLayout::offset_binary(grid.bits);
    const QuantParams params = fit_min_max(b, x, scheme);
    const PackedWeight packed{ops::pack(b, {{}, params, x}, fields, DType::kU8), fields, kSide,
                              params};
    const int64_t both =
        dense + packed.packed_codes.storage_bytes() + params.scales.storage_bytes();
    add(b, preset + "/pack", "B", both,
        [=, &b] { b.encode(x, params, fields, packed.packed_codes); });
    add(b, preset + "/scales_and_pack", "B", both, [=, &b] {
      b.min_max_params(x, params);
      b.encode(x, params, fields, packed.packed_codes);
    });
    add(b, preset + "/unpack", "B", both, [=, &b] { b.decode(packed, out); });
    if (preset != "W4A16") continue;
    const Tensor token = random_matrix(b, 1, kSide);
    add(b, preset + "/linear_one_token", "B", both - dense,
        [=, &b] { ops::linear(b, token, packed, {}); });
    add(b, preset + "/difference", "B", both, [=, &b] { b.difference(x, packed); });
  }
  const RangeSearch search{std::vector(20, 0.9F), 1, 2.4F};
  for (const auto& [name, part] :
       {std::pair{"groups", GroupShape{1, 128}}, {"whole", GroupShape()}}) {
    add(b, std::string("search_20/") + name, "B", dense,
        [=, &b, part = part] { ops::search_ranges(b, x, {4}, part, search, {}); });
  }
}

void add_products(Backend& b, const std::string& prefix) {
  for (const auto& [inputs, outputs] :
       {std::pair{kWidth, kWidth}, {kWidth, kHidden}, {kHidden, kWidth}}) {
    const Tensor x = random_matrix(b, kTokens, inputs);
    const Tensor weight = random_matrix(b, outputs, inputs, DType::kBF16);
    add(b, prefix + "linear/" + std::to_string(inputs) + "x" + std::to_string(outputs), "FLOP",
        2 * kTokens * inputs * outputs, [=, &b] { ops::linear(b, x, weight, {}); });
    if (outputs != kWidth) continue;
    const Tensor sum = ops::zeros(b, DType::kF32, {inputs, inputs});
    add(b, prefix + "syrk/" + std::to_string(inputs), "FLOP", kTokens * inputs * inputs,
        [=, &b] { b.syrk(x, sum); });
  }
  const Tensor queries = random_matrix(b, kTokens, kWidth);
  std::vector<ops::AttentionSpan> spans;
  while (std::ssize(spans) < kTokens / kLength)
    spans.push_back({kLength, random_matrix(b, kLength, 1024), random_matrix(b, kLength, 1024)});
  add(b, prefix + "attention", "FLOP", 2 * kTokens * kLength * kWidth, [=, &b] {
    ops::attention(b, {32, 8, 128, 0.09F}, queries, spans);
  });
}

void add_layers(Backend& b) {
  const Tensor x = random_matrix(b, kTokens, kWidth);
  const Tensor y = random_matrix(b, kTokens, kWidth);
  const Tensor gain = random_matrix(b, 1, kWidth);
  const Tensor rotation = random_matrix(b, kTokens, 128);
  const int64_t bytes = x.storage_bytes();
  add(b, "narrow", "B", bytes * 3 / 2, [=, &b] { ops::to_dense(b, x, DType::kBF16); });
  add(b, "add", "B", 3 * bytes, [=, &b] { ops::add(b, x, y); });
  add(b, "activate", "B", 3 * bytes, [=, &b] { ops::activate(b, Activation::kSilu, x, y); });
  add(b, "normalize", "B", 2 * bytes,
      [=, &b] { ops::normalize(b, NormKind::kRms, 1e-5F, x, gain, {}); });
  add(b, "rotate", "B", 2 * bytes, [=, &b] { ops::rotate(b, {rotation.columns()}, x, rotation); });
  add(b, "transpose", "B", 2 * bytes, [=, &b] { ops::transpose(b, x); });
  add(b, "hadamard", "B", 2 * bytes, [=, &b] { ops::hadamard(b, x, kWidth); });
  add(b, "summarize_columns", "B", bytes, [=, &b] { ops::summarize_columns(b, x); });
  const Tensor pinned = x.host();
  add(b, "upload", "B", bytes, [=, &b] {
    b.upload(pinned);
    b.wait();
  });
  add(b, "download", "B", bytes, [=] { (void)x.host(); });
}

void add_solves(Backend& b) {
  for (const int64_t inputs : {kWidth, kHidden}) {
    const auto hessian = std::make_shared<Hessian>(b, inputs);
    hessian->add(b, random_matrix(b, kTokens, inputs));
    const Tensor weight = random_matrix(b, kWidth, inputs, DType::kBF16);
    const QuantParams params = fit_min_max(b, weight, find_preset("W4A16").weights);
    const int64_t factoring = inputs * inputs * inputs / 3;
    add(b, "factor/" + std::to_string(inputs), "FLOP", factoring,
        [=, &b] { hessian->factor(b, 0.01); });
    add(b, "gptq_solve/" + std::to_string(inputs), "FLOP", factoring + kWidth * inputs * inputs,
        [=, &b] {
          Log log;
          kGptqAlgorithm.quantize(b, {"", {weight}, {params}, false, {hessian.get()}}, log);
        });
  }
}

void note_time(const char* what, const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  benchmark::AddCustomContext(what, std::to_string(time.count()) + " s");
}

void run() {
  std::unique_ptr<Backend> backend;
  note_time("opening the GPU and its libraries",
            [&] { backend = cuda::make_backend(cuda::open_gpu()); });
  note_time("first self-check", [&] { find_disagreement(*backend); });
  note_time("second self-check", [&] { find_disagreement(*backend); });
  benchmark::AddCustomContext("back end", backend->description());
  add_codes(*backend);
  add_products(backend->with_compute_type(ComputeType::kAny16Bit), "bf16/");
  add_products(*backend, "two_terms/");
  add_layers(*backend);
  add_solves(*backend);
  benchmark::RunSpecifiedBenchmarks();
  benchmark::ClearRegisteredBenchmarks();
}

}  // namespace
}  // namespace burnish

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  burnish::run();
} catch (const burnish::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
