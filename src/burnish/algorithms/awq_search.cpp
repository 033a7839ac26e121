#include "algorithms/awq_search.h"

#include <algorithm>

#include "model/cost.h"

namespace burnish {

AwqSearch::AwqSearch(const std::vector<Stage>& stages, size_t stage, std::vector<size_t> changed,
                     std::vector<SmoothingCandidate> candidates)
    : stages_(stages),
      stage_(stage),
      changed_(std::move(changed)),
      candidates_(std::move(candidates)),
      errors_(candidates_.size()) {}

void AwqSearch::observe(Backend& backend, const Batch& batch, const Tensor& input) {
  const std::vector<Linear>& linears = stages_[stage_].linears;
  auto outputs = map_to_vector(linears, [&](const Linear& one) { return one(backend, input); });
  const Tensor expected = finish(backend, batch, outputs);
  for (size_t i = 0; i < candidates_.size(); ++i) {
    const auto inverses = map_to_vector(candidates_[i].factors, [](float x) { return 1 / x; });
    const Tensor smoothed = ops::scale(backend, input, {}, inverses);
    for (size_t j = 0; j < changed_.size(); ++j) {
      Linear linear = linears[changed_[j]];
      linear.weight = candidates_[i].weights[j];
      outputs[changed_[j]] = linear(backend, smoothed);
    }
    const double error = backend.difference(expected, finish(backend, batch, outputs)).error;
    errors_[i] += std::isnan(error) ? INFINITY : error;
  }
}

const std::vector<float>& AwqSearch::winner() const {
  return candidates_[std::min_element(errors_.begin(), errors_.end()) - errors_.begin()].factors;
}

Tensor AwqSearch::finish(Backend& backend, const Batch& batch, std::vector<Tensor> outputs) const {
  const Stage& next = stages_[stage_ + 1];
  SublayerState state{.outputs = std::move(outputs)};
  return next.linears[0](backend, next.prepare({backend, batch}, state));
}

double AwqSearch::cost(const BlockSpec& block, int64_t length) {
  return (SmoothingCandidate::kMaxCount + 2) * cost::forward(block, length);
}

}  // namespace burnish
