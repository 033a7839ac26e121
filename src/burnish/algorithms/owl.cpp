#include "algorithms/owl.h"

#include <algorithm>
#include <numeric>

#include "base/ranges.h"
#include "ops/ops.h"
#include "ops/sparse.h"

namespace burnish {

double outlier_ratio(Backend& backend, const std::vector<Tensor>& scores, double multiple) {
  double total = 0;
  int64_t count = 0;
  for (const Tensor& x : scores) {
    const Tensor sums = ops::summarize_columns(backend, x).host();
    total = std::accumulate(sums.row<float>(kMagnitudes),
                            sums.row<float>(kMagnitudes) + x.columns(), total);
    count += element_count(x.shape());
  }
  if (total == 0) return 0;
  // With a scale of twice the threshold, exactly the scores above the threshold get non-zero codes.
  const Tensor step(DType::kF32, {1, 1});
  *step.row<float>(0) = static_cast<float>(2 * multiple * total / static_cast<double>(count));
  int64_t outliers = 0;
  for (const Tensor& x : scores)
    outliers += ops::count_nonzeros(backend, ops::encode(backend, x, {{}, {}, step}));
  return static_cast<double>(outliers) / static_cast<double>(count);
}

std::vector<double> sparsity_shifts(const std::vector<double>& outliers, double lambda) {
  const auto [least, most] = std::minmax_element(outliers.begin(), outliers.end());
  const double slope = *most > *least ? 2 * lambda / (*most - *least) : 0;
  const double mean =
      std::reduce(outliers.begin(), outliers.end()) / static_cast<double>(outliers.size());
  return map_to_vector(outliers, [&](double own) { return slope * (mean - own); });
}

}  // namespace burnish
