#include "algorithms/algorithm.h"
#include "algorithms/pruner.h"

namespace burnish {

std::vector<const Algorithm*> all_algorithms() {
  return {&kSearchAlgorithm, &kRefineAlgorithm, &kDistillAlgorithm, &kGptqAlgorithm,
          &kRtnAlgorithm};
}

std::vector<const Pruner*> all_pruners() {
  return {&kSparseGptPruner, &kRefinePruner, &kWandaPruner, &kMagnitudePruner};
}

const Algorithm& Algorithm::without_data() const {
  if (!needs_data) return *this;
  return is_own() ? kSearchAlgorithm : kRtnAlgorithm;
}

}  // namespace burnish
