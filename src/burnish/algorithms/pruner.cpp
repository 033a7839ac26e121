#include "algorithms/pruner.h"

#include "ops/ops.h"
#include "ops/sparse.h"

namespace burnish {

Tensor remove_least(Backend& backend, const Tensor& weight, std::span<const float> norms,
                    const Sparsity& sparsity, bool by_rows) {
  const Tensor values = ops::to_float(backend, weight);
  const Tensor scores = norms.empty() ? values : ops::scale(backend, values, {}, norms);
  const auto [removed, group] = sparsity.structure;
  const int64_t columns = weight.columns();
  Tensor mask;
  if (group > 0) {
    mask = ops::keep_largest(backend, scores, {1, group}, group - removed);
  } else if (by_rows) {
    // Rounded down, as in llm-compressor.
    const auto dropped = static_cast<int64_t>(sparsity.share * static_cast<double>(columns));
    mask = ops::keep_largest(backend, scores, {1}, columns - dropped);
  } else {
    mask = ops::keep_largest(backend, scores, {}, sparsity.kept_of(weight.rows() * columns));
  }
  return ops::to_dense(backend, ops::masked(backend, values, mask), weight.dtype());
}

}  // namespace burnish
