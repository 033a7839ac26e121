#include "algorithms/smoothing.h"

namespace burnish {

std::vector<float> SmoothingProblem::tied(std::vector<float> factors) const {
  std::vector<double> logarithms(ties.size());
  std::vector<int> counts(ties.size());
  for (size_t j = 0; j < ties.size(); ++j) {
    logarithms[ties[j]] += std::log(factors[j]);
    ++counts[ties[j]];
  }
  for (size_t j = 0; j < ties.size(); ++j) {
    factors[j] = static_cast<float>(std::exp(logarithms[ties[j]] / counts[ties[j]]));
  }
  return factors;
}

}  // namespace burnish
