#include "backend/self_check.h"

#include <cstring>
#include <functional>
#include <numeric>

#include "backend/sparse_backend.h"
#include "backend/training_backend.h"
#include "base/random.h"

namespace burnish {
namespace {

constexpr int64_t kRows = 9;
constexpr int64_t kColumns = 40;
constexpr BitLayout kLayout = BitLayout::offset_binary(4);

constexpr double kExact = 0;
constexpr double kFloat = 1e-4;
constexpr double kBfloat = 2e-2;

Tensor noise(int64_t rows, int64_t columns, DType dtype = DType::kF32) {
  Random random(rows * columns);
  Tensor x(dtype, {rows, columns});
  for (int64_t i = 0; i < rows * columns; ++i)
    store_float(dtype, x.row(0), i, static_cast<float>(random.uniform() - 0.5));
  return x;
}

// Returns an operand that a kernel may overwrite, and that is not compared.
Tensor scratch() { return noise(kRows, kColumns); }

Tensor corner(const Tensor& x, int64_t rows, int64_t columns) {
  return x.slice_rows(0, rows).slice_columns(0, columns);
}

// The inputs on which the kernels are checked.
struct Problem {
  explicit Problem(Backend& reference) {
    std::iota(order.rbegin(), order.rend(), 0);
    reference.gemm(tall, tall, {.transpose_a = true}, square);
    reference.min_max_params(narrow, params);
    reference.encode(narrow, params, kLayout, packed.packed_codes);
    reference.unpack(packed.packed_codes, kLayout, codes);
    reference.sparse().keep_largest(x, {1, 4}, 2, mask);
    reference.pack(mask, {1}, bitmask);
  }

  Tensor x = noise(kRows, kColumns);
  Tensor tall = noise(4 * kColumns, kColumns);
  Tensor y = tall.slice_rows(0, kRows);
  Tensor gain = y.slice_rows(0, 1);
  Tensor square{DType::kF32, {kColumns, kColumns}};  // Positive definite.
  std::vector<int32_t> order = std::vector<int32_t>(kColumns);
  std::span<const int32_t> rows = std::span(order).last(kRows);
  std::span<const float> factors{y.row<float>(0), kColumns};
  Tensor narrow = noise(kRows, kColumns, DType::kBF16);
  QuantParams params{{4}, {1, 16}, Tensor(DType::kBF16, {kRows, 3})};
  PackedWeight packed{Tensor(DType::kI8, {kRows, kColumns / 2}), kLayout, kColumns, params};
  Tensor codes{DType::kI8, x.shape()};
  Tensor mask{DType::kI8, x.shape()};  // A 2:4 mask.
  Tensor bitmask{DType::kU8, {kRows, kColumns / 8}};
};

// The check of one kernel. `run` fills a result that starts as zeros.
struct Check {
  const char* name;
  double tolerance;  // Relative to the largest expected value.
  Tensor like;       // Gives the result's type and shape.
  std::function<void(Backend& backend, const Tensor& out)> run;
};
using Checks = std::vector<Check>;
using Out = const Tensor&;

template <typename Values>
void put(const Values& values, Out out) {
  std::transform(values.begin(), values.end(), out.row<float>(0),
                 [](auto x) { return static_cast<float>(x); });
}

void clear_upper(Out a) {
  for (int64_t i = 0; i < a.rows(); ++i) std::fill(a.row<float>(i) + i + 1, a.row<float>(i + 1), 0);
}

Checks algebra(const Problem& p) {
  return {
      {"gather_rows", kExact, p.x, [&](Backend& b, Out out) { b.gather_rows(p.x, p.rows, out); }},
      {"transpose", kExact, p.x.reshape({kColumns, kRows}),
       [&](Backend& b, Out out) { b.transpose(p.x, out); }},
      {"find_non_finite", kExact, p.x,
       [&](Backend& b, Out out) {
         out.row<float>(2)[3] = INFINITY;
         out.row<float>(2)[3] = static_cast<float>(b.find_non_finite(out).value_or(-1));
       }},
      {"gemm", kFloat, p.x, [&](Backend& b, Out out) { b.gemm(p.x, p.square, {}, out); }},
      {"gemm_each", kFloat, p.x.slice_rows(0, 8),
       [&](Backend& b, Out out) {
         b.gemm_each(std::array{Product{p.x.slice_rows(0, 4), p.square, out.slice_rows(0, 4)},
                                Product{p.y.slice_rows(0, 4), p.square, out.slice_rows(4, 8)}},
                     {});
       }},
      {"syrk", kFloat, p.square,
       [&](Backend& b, Out out) {
         b.syrk(p.x, out);
         clear_upper(out);
       }},
      {"cholesky", kFloat, p.square,
       [&](Backend& b, Out out) {
         b.reorder_symmetric(p.square, p.order, b.diagonal(p.square), out);
         if (b.cholesky(out)) clear_upper(out);
       }},
      {"trace_product", kFloat, p.x,
       [&](Backend& b, Out out) { put(std::array{b.trace_product(p.square, p.square)}, out); }},
      {"scale", kFloat, p.x,
       [&](Backend& b, Out out) { b.scale(p.x, p.factors.first(kRows), p.factors, out); }},
      {"hadamard", kFloat, p.x, [&](Backend& b, Out out) { b.hadamard(p.x, 8, out); }},
      {"summarize_columns", kFloat, p.x.slice_rows(0, kSummaryRows),
       [&](Backend& b, Out out) { b.summarize_columns(p.tall, out); }},
  };
}

Checks layers(const Problem& p) {
  Checks checks = {
      {"add", kExact, p.x, [&](Backend& b, Out out) { b.add(p.x, p.y, out); }},
      {"normalize", kFloat, p.x,
       [&](Backend& b, Out out) { b.normalize(NormKind::kLayer, 0.1F, p.x, p.gain, p.gain, out); }},
      {"activate", kFloat, p.x,
       [&](Backend& b, Out out) { b.activate(Activation::kSilu, p.x, p.y, out); }},
      {"rotate", kFloat, p.x,
       [&](Backend& b, Out out) { b.rotate({p.y.columns()}, p.x, p.y, out); }},
      {"convolve", kFloat, p.x.slice_rows(1, kRows),
       [&](Backend& b, Out out) {
         b.convolve(p.x, p.y.slice_rows(0, 2), p.y.slice_rows(0, 1), out);
       }},
      {"mix_runs", kFloat, corner(p.x, 2, 16),
       [&](Backend& b, Out out) {
         b.mix_runs(8, corner(p.y, 2, 4), true, corner(p.x, 2, 16), out);
       }},
      {"dot_runs", kFloat, corner(p.x, 2, 4),
       [&](Backend& b, Out out) { b.dot_runs(8, corner(p.y, 2, 16), corner(p.x, 2, 16), out); }},
      {"reduce_runs", kFloat, corner(p.x, 2, 16),
       [&](Backend& b, Out out) { b.reduce_runs(8, Reduction::kSum, corner(p.x, 2, 16), out); }},
      {"recurrence", kFloat, corner(p.x, 2, 8),
       [&](Backend& b, Out out) {
         const Tensor state = b.empty(DType::kF32, {8, 4});
         b.fill_zero(state);
         b.recurrence({1, 2, 4, 4}, std::array{RecurrenceSequence{
                                        corner(p.x, 2, 4), corner(p.y, 2, 4), corner(p.x, 2, 8),
                                        corner(p.y, 2, 2), corner(p.x, 2, 2), state, out}});
       }},
      {"score", kFloat, p.x,
       [&](Backend& b, Out out) {
         const TokenScore score = b.score(p.x, p.y, p.rows).back();
         put(std::array{score.loss, score.reference_loss, 100 * score.kl}, out);
       }},
      {"sample", kExact, p.x,
       [&](Backend& b, Out out) { put(b.sample(p.x, 0.5F, std::vector(kRows, 0.3)), out); }},
  };
  for (const ComputeType type : {ComputeType::kFloat32, ComputeType::kAny16Bit}) {
    const double tolerance = type == ComputeType::kFloat32 ? kFloat : kBfloat;
    for (const int64_t tokens : {int64_t{1}, kRows}) {
      checks.push_back(
          {"linear", tolerance, noise(tokens, kRows), [&p, type, tokens](Backend& b, Out out) {
             b.with_compute_type(type).linear(p.y.slice_rows(0, tokens), p.packed, {}, out);
           }});
    }
    for (const int64_t width : {24, 72, 136}) {
      const Tensor keys = noise(kRows, width);
      const Tensor queries = noise(3, 2 * width);
      checks.push_back({"attention", tolerance, queries, [=](Backend& b, Out out) {
                          b.with_compute_type(type).attention(
                              {2, 1, width, 1},
                              std::array{AttentionSequence{queries, keys, keys, out}});
                        }});
    }
  }
  return checks;
}

void sweep(const Problem& p, Backend& b, Out codes) {
  const std::vector<int32_t> groups(kRows);
  SweepBlock block{.weights = noise(kRows, kRows),
                   .corrections = p.y.slice_columns(0, kRows),
                   .factor = corner(p.square, kRows, kRows),
                   .scales = noise(1, kRows),
                   .zero_points = noise(1, kRows),
                   .groups = groups,
                   .grid = p.params.grid,
                   .codes = codes};
  b.tabulate(p.params, 0, block.scales, block.zero_points);
  b.sweep({&block, 1});
}

// Quantizes F16 values to a float grid, and dequantizes them.
Check round_trip(const char* name, Grid grid, const Tensor& like) {
  const auto run = [grid](Backend& b, Out out) {
    const Tensor x = noise(kRows, kColumns, DType::kF16);
    const QuantParams params{
        grid, {1, 16}, Tensor(ScaleFormat(grid).scale_type(x.dtype()), {kRows, 3}), {}, 3};
    const PackedWeight packed{
        Tensor(DType::kU8, {kRows, kColumns * grid.bits / 8}), {grid.bits}, kColumns, params};
    b.min_max_params(x, params);
    b.encode(x, params, packed.layout, packed.packed_codes);
    b.decode(packed, out);
  };
  return {name, kExact, like, run};
}

Checks quantization(const Problem& p) {
  Checks checks = {
      {"range", kExact, p.x,
       [&](Backend& b, Out out) {
         put(std::array{b.range(p.x).low, b.range(p.x).high}, out);
       }},
      {"min_max_params", kExact, p.params.scales,
       [&](Backend& b, Out out) {
         b.min_max_params(p.narrow, {p.params.grid, p.params.group_shape, out});
       }},
      {"search_scales", kExact, p.params.scales,
       [&](Backend& b, Out out) {
         const ScaleTrials trials{p.params.grid, out.dtype(), true, 2, 3, {0.3F, 0.9F, -2}};
         b.search_scales({trials, p.x.slice_columns(0, 36)}, {p.params.grid, {1, 12}, out});
       }},
      {"encode", kExact, p.packed.packed_codes,
       [&](Backend& b, Out out) { b.encode(p.narrow, p.params, kLayout, out); }},
      {"fake_quantize", kExact, p.narrow,
       [&](Backend& b, Out out) { b.fake_quantize(p.narrow, p.params, out); }},
      {"pack", kExact, p.packed.packed_codes,
       [&](Backend& b, Out out) { b.pack(p.codes, kLayout, out); }},
      {"unpack", kExact, p.codes,
       [&](Backend& b, Out out) { b.unpack(p.packed.packed_codes, kLayout, out); }},
      {"decode", kExact, p.x, [&](Backend& b, Out out) { b.decode(p.packed, out); }},
      {"difference", kFloat, p.x,
       [&](Backend& b, Out out) {
         put(std::array{b.difference(p.narrow, p.packed).relative()}, out);
       }},
      {"sweep", kExact, p.codes.slice_columns(0, kRows),
       [&](Backend& b, Out out) { sweep(p, b, out); }},
  };
  for (const GroupShape shape : {GroupShape{1}, GroupShape()}) {
    checks.push_back({"search_ranges", kExact, noise(shape.count_in(kRows, kColumns)[0], 2),
                      [&p, shape](Backend& b, Out out) {
                        b.search_ranges(p.x, {2}, shape, {{0.1F, 0.8F, 3}}, {}, out);
                      }});
  }
  checks.push_back(round_trip("NVFP4", {4, true, true, Scaling::kNested}, p.narrow));
  checks.push_back(round_trip("MXFP6", {6, true, true, Scaling::kPowerOfTwo}, p.narrow));
  checks.push_back(round_trip("FP8", {8, true, true}, p.x));
  return checks;
}

Checks sparsity(const Problem& p) {
  return {
      {"masked_fill", kExact, p.x,
       [&](Backend& b, Out out) { b.sparse().masked_fill(p.mask, true, 2, out); }},
      {"keep_largest", kExact, p.mask,
       [&](Backend& b, Out out) {
         b.sparse().keep_largest(p.y, {1, 8}, 3, out);
       }},
      {"keep_largest", kExact, p.mask,
       [&](Backend& b, Out out) { b.sparse().keep_largest(p.y, {3}, 50, out); }},
      {"keep_largest", kExact, p.mask,
       [&](Backend& b, Out out) { b.sparse().keep_largest(p.y, {}, 150, out); }},
      {"prune", kFloat, noise(8, kColumns),
       [&](Backend& b, Out out) {
         const PruneBlock block{
             noise(8, kColumns), p.y.slice_rows(0, 8), corner(p.square, 8, 8), {}, {2, 4}, out};
         b.sparse().prune({&block, 1});
       }},
      {"mark_nonzeros", kExact, p.bitmask.reinterpret(DType::kI8),
       [&](Backend& b, Out out) { b.sparse().mark_nonzeros(p.codes, {}, out); }},
      {"expand", kExact, p.x,
       [&](Backend& b, Out out) {
         std::vector<int64_t> starts;
         for (int64_t i = 0; i <= kRows; ++i) starts.push_back(i * kColumns / 2);
         const Tensor values(DType::kF32, {starts.back()});
         b.sparse().compact(p.x, p.bitmask, starts, values);
         b.sparse().expand(values, p.bitmask, starts, out);
       }},
  };
}

void tune_rounding(const Problem& p, Backend& b, Out out) {
  const Tensor clips(DType::kF32, {kRows, 2});
  std::fill_n(clips.row<float>(0), 2 * kRows, 0.8F);
  const QuantParams params{{4}, {1}, Tensor(DType::kF32, {kRows, 1})};
  b.training().tune_rounding(p.y, 0.1F,
                             {p.x, DType::kF32, false, noise(kRows, kColumns), clips, params, out});
}

Checks training(const Problem& p) {
  return {
      {"normalize_gradient", kFloat, p.x,
       [&](Backend& b, Out out) {
         b.training().normalize_gradient(NormKind::kLayer, 0.1F, p.x, p.gain, p.y, out, scratch());
       }},
      {"activate_gradient", kFloat, p.x,
       [&](Backend& b, Out out) {
         b.training().activate_gradient(Activation::kSilu, p.x, {}, p.y, out, {});
       }},
      {"softmax_gradient", kFloat, p.x,
       [&](Backend& b, Out out) {
         b.copy(p.y, out);
         b.training().softmax_gradient({20, 7}, 2, {0.5, 1}, scratch(), out);
       }},
      {"prediction_gradient", kFloat, p.x,
       [&](Backend& b, Out out) { b.training().prediction_gradient(p.x, p.y, {}, 2, out); }},
      {"scatter_add_rows", kExact, p.x,
       [&](Backend& b, Out out) { b.training().scatter_add_rows(p.x, p.rows, out); }},
      {"squared_norm", kFloat, p.x,
       [&](Backend& b, Out out) { put(std::array{b.training().squared_norm(p.x, p.mask)}, out); }},
      {"optimizer_step", kFloat, p.x,
       [&](Backend& b, Out out) {
         b.training().optimizer_step({.rate = 1, .first_decay = 0.5F}, p.y, p.mask,
                                     {out, scratch()});
       }},
      {"tune_rounding", kFloat, p.x, [&](Backend& b, Out out) { tune_rounding(p, b, out); }},
  };
}

Tensor result_of(const Check& check, Backend& backend) {
  Tensor out(check.like.dtype(), check.like.shape());
  std::memset(out.row(0), 0, out.storage_bytes());
  check.run(backend, out);
  return out;
}

}  // namespace

std::optional<std::string> find_disagreement(Backend& backend) {
  const std::unique_ptr<Backend> reference = make_reference_backend();
  const Problem problem(*reference);
  for (const Checks& checks : {algebra(problem), layers(problem), quantization(problem),
                               sparsity(problem), training(problem)}) {
    for (const Check& check : checks) {
      const Tensor expected = result_of(check, *reference);
      const Difference gap = reference->difference(expected, result_of(check, backend));
      if (!std::isfinite(gap.error) ||
          gap.largest > check.tolerance * reference->range(expected).magnitude())
        return check.name;
    }
  }
  return std::nullopt;
}

}  // namespace burnish
