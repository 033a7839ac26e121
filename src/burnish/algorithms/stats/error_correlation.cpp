#include "algorithms/stats/error_correlation.h"

#include "execution/collectives.h"
#include "ops/ops.h"

namespace burnish {

ErrorCorrelation::ErrorCorrelation(Backend& backend, Kind kind, int64_t gap_width, int64_t features)
    : kind_(kind), sum_(ops::zeros(backend, DType::kF32, {gap_width, features})) {}

void ErrorCorrelation::add(Backend& backend, const Tensor& gap, const Tensor& x) {
  backend.gemm(gap, x, {.transpose_a = true, .accumulate = true, .leeway = GemmOptions::kAnywhere},
               sum_);
}

void ErrorCorrelation::merge(Backend& backend, Ranks& ranks, int to) {
  sum_over(backend, ranks, sum_, to);
}

Tensor ErrorCorrelation::pull_on(Backend& backend, const Tensor& weight) const {
  if (kind_ == kOutputs) return ops::copy(backend, sum_);
  Tensor pull = backend.empty(DType::kF32, weight.shape());
  backend.gemm(weight, sum_, {}, pull);
  return pull;
}

}  // namespace burnish
