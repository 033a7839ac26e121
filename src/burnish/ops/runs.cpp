// Operations on the runs within each row, such as a token's heads or its residual streams.

#include "base/error.h"
#include "ops/ops.h"

namespace burnish::ops {
namespace {

int64_t run_count(const Tensor& x, int64_t width) {
  BURNISH_ASSERT(x.dtype() == DType::kF32 && x.columns() % width == 0);
  return x.columns() / width;
}

Tensor reduce_runs(Backend& backend, int64_t width, Reduction reduction, const Tensor& x) {
  Tensor out = backend.empty(DType::kF32, {x.rows(), run_count(x, width) * width});
  backend.reduce_runs(width, reduction, x, out);
  return out;
}

}  // namespace

Tensor mix_runs(ComputeContext compute, int64_t width, const Tensor& weights, const Tensor& x,
                bool transposed) {
  BURNISH_ASSERT(weights.rows() == x.rows());
  Tensor out = compute.backend.empty(DType::kF32,
                                     {x.rows(), run_count(weights, run_count(x, width)) * width});
  compute.backend.mix_runs(width, weights, transposed, x, out);
  if (!compute.follows({&weights, &x})) return out;
  return compute.tape->record(out, [=](Tape& tape, const Tensor& gradient) {
    Backend& backend = tape.backend();
    if (tape.follows(x)) tape.add(x, mix_runs(backend, width, weights, gradient, !transposed));
    if (tape.follows(weights))
      tape.add(weights, transposed ? dot_runs(backend, width, x, gradient)
                                   : dot_runs(backend, width, gradient, x));
  });
}

Tensor dot_runs(ComputeContext compute, int64_t width, const Tensor& a, const Tensor& b) {
  BURNISH_ASSERT(a.rows() == b.rows());
  Tensor out =
      compute.backend.empty(DType::kF32, {a.rows(), run_count(a, width) * run_count(b, width)});
  compute.backend.dot_runs(width, a, b, out);
  if (!compute.follows({&a, &b})) return out;
  return compute.tape->record(out, [=](Tape& tape, const Tensor& gradient) {
    tape.add(a, mix_runs(tape.backend(), width, gradient, b));
    tape.add(b, mix_runs(tape.backend(), width, gradient, a, /*transposed=*/true));
  });
}

Tensor sum_runs(ComputeContext compute, int64_t width, const Tensor& x, float factor) {
  const Tensor weights = ones(compute.backend, {x.rows(), run_count(x, width)});
  return mix_runs(compute, width, scale(compute.backend, weights, factor), x);
}

Tensor divide_by_sum_of_runs(ComputeContext compute, int64_t width, const Tensor& x,
                             float epsilon) {
  const Tensor sums = reduce_runs(compute.backend, width, Reduction::kSum, x);
  if (compute.follows({&x})) {
    compute.tape->record(sums, [=](Tape& tape, const Tensor& gradient) {
      tape.add(x, reduce_runs(tape.backend(), width, Reduction::kSum, gradient));
    });
  }
  return activate(compute, {Activation::kReciprocal, 0, epsilon}, sums, x);
}

// Subtracting the maximum does not change a softmax, so it needs no gradient.
Tensor softmax_across_runs(ComputeContext compute, int64_t width, const Tensor& x) {
  Backend& backend = compute.backend;
  const Tensor lowered =
      add(compute, x, scale(backend, reduce_runs(backend, width, Reduction::kMax, x), -1));
  return divide_by_sum_of_runs(compute, width, activate(compute, Activation::kExp, lowered, {}), 0);
}

Tensor gate_runs(ComputeContext compute, Activation activation, const Tensor& gates,
                 const Tensor& x) {
  if (gates.columns() == x.columns()) return activate(compute, activation, gates, x);
  const int64_t runs = gates.rows() * gates.columns();
  const int64_t width = x.columns() / gates.columns();
  return mix_runs(compute, width, activate(compute, activation, gates, {}).reshape({runs, 1}),
                  contiguous(compute, x).reshape({runs, width}))
      .reshape({x.rows(), x.columns()});
}

}  // namespace burnish::ops
