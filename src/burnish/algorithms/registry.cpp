#include "algorithms/algorithm.h"
#include "algorithms/pruner.h"

namespace burnish {

std::vector<const Algorithm*> all_algorithms() {
  return {&search_algorithm(), &refine_algorithm(), &distill_algorithm(), &gptq_algorithm(),
          &rtn_algorithm()};
}

std::vector<const Pruner*> all_pruners() {
  return {&sparsegpt_pruner(), &refine_pruner(), &wanda_pruner(), &magnitude_pruner()};
}

const Algorithm& Algorithm::without_data() const {
  if (!needs_data) return *this;
  return is_own() ? search_algorithm() : rtn_algorithm();
}

}  // namespace burnish
