#include "stats/drift.h"

#include "ops/ops.h"
#include "ranks/tensors.h"

namespace burnish {

Drift::Drift(Backend& backend, Kind kind, int64_t gap_width, int64_t features)
    : kind_(kind), sum_(ops::zeros(backend, DType::kF32, {gap_width, features})) {}

void Drift::add(Backend& backend, const Tensor& gap, const Tensor& x) {
  backend.gemm(gap, x, {.transpose_a = true, .accumulate = true, .leeway = GemmOptions::kAnywhere},
               sum_);
}

void Drift::merge(Backend& backend, Ranks& ranks, int to) { sum_over(backend, ranks, sum_, to); }

Tensor Drift::pull_on(Backend& backend, const Tensor& weight) const {
  if (kind_ == kOutputs) return ops::copy(backend, sum_);
  Tensor pull = backend.empty(DType::kF32, weight.shape());
  backend.gemm(weight, sum_, {}, pull);
  return pull;
}

}  // namespace burnish
