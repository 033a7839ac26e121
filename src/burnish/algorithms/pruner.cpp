#include "algorithms/pruner.h"

#include "ops/ops.h"
#include "ops/sparse.h"

namespace burnish {

Tensor mask_of_largest(Backend& backend, const Tensor& scores, const Sparsity& sparsity,
                       bool by_rows) {
  const auto [removed, group] = sparsity.structure;
  const int64_t columns = scores.columns();
  if (group > 0) return ops::keep_largest(backend, scores, {1, group}, group - removed);
  if (!by_rows)
    return ops::keep_largest(backend, scores, {}, sparsity.kept_of(scores.rows() * columns));
  // The number of pruned weights is rounded down, as in llm-compressor.
  const auto dropped = static_cast<int64_t>(sparsity.share * static_cast<double>(columns));
  return ops::keep_largest(backend, scores, {1}, columns - dropped);
}

Tensor remove_least(Backend& backend, const Tensor& weight, std::span<const float> norms,
                    const Sparsity& sparsity, bool by_rows) {
  const Tensor values = ops::to_float(backend, weight);
  const Tensor scores = norms.empty() ? values : ops::scale(backend, values, {}, norms);
  const Tensor mask = mask_of_largest(backend, scores, sparsity, by_rows);
  return ops::to_dense(backend, ops::masked(backend, values, mask), weight.dtype());
}

}  // namespace burnish
