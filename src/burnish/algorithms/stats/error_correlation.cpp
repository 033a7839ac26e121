#include "algorithms/stats/error_correlation.h"

#include "execution/collectives.h"
#include "ops/ops.h"

namespace burnish {

ErrorCorrelation::ErrorCorrelation(Backend& backend, Kind kind, int64_t error_width,
                                   int64_t features)
    : kind_(kind), sum_(ops::zeros(backend, DType::kF32, {error_width, features})) {}

void ErrorCorrelation::add(Backend& backend, const Tensor& error, const Tensor& x) {
  backend.gemm(error, x,
               {.transpose_a = true, .accumulate = true, .compute_type = ComputeType::kAny16Bit},
               sum_);
}

void ErrorCorrelation::merge(Backend& backend, Ranks& ranks, int to) {
  all_reduce(backend, ranks, sum_, to);
}

Tensor ErrorCorrelation::for_weight(Backend& backend, const Tensor& weight) const {
  if (kind_ == kOutputs) return ops::copy(backend, sum_);
  Tensor product = backend.empty(DType::kF32, weight.shape());
  backend.gemm(weight, sum_, {}, product);
  return product;
}

}  // namespace burnish
