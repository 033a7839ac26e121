// The part of SequentialCalibrator that supplies layer inputs from a plain forward pass.

#include <numeric>

#include "base/error.h"
#include "model/sublayers/experts.h"
#include "pipeline/calibration/sequential_calibrator.h"

namespace burnish {

void SequentialCalibrator::run(const Block& block, Activations& activations, bool propagates,
                               PassCost cost, const StageTasks& tasks) {
  int passes = 0;
  const auto supply = [&](const Engine::Request& request) {
    // Only the first pass counts as progress, and counts the experts' tokens.
    const bool first = passes++ == 0;
    BURNISH_ASSERT(first || !propagates);
    const auto report = [&](size_t stage, const Tensor& input) {
      request.on_input(stage, {input, batch().lengths()});
    };
    Block::Hook hook{request.stages, report, job_.experts_see_all_tokens};
    std::vector<int64_t> counts;
    if (first) hook.on_routing = expert_counter(counts);
    pass(block, activations, propagates, first ? cost : nullptr, &hook);
    if (first) report_experts(counts);
  };
  solve_stages(job_, {backend_, spec().stages(), job_.experts_see_all_tokens, supply}, tasks);
}

void SequentialCalibrator::run_on_head(const FinalLayers& final_layers,
                                       const Activations& activations, StageTask& task) {
  Backend& backend = job_.backend;
  std::optional<Hessian> hessian;
  if (task.needs_hessian()) hessian.emplace(backend, model_.spec().head.inputs);
  int64_t tokens = 0;
  for (const Batch& batch : activations) {
    Tensor x = final_layers(backend, backend.upload(batch.hidden));
    if (task.transform()) x = (*task.transform())(backend, x);
    task.observe(x, batch.lengths());
    if (hessian) hessian->add(backend_, x);
    tokens += x.rows();
    backend.wait();  // Otherwise all the cached batches would be in flight at once.
  }
  task.merge();
  tokens = job_.ranks.total(tokens);
  if (hessian) hessian->merge(backend, job_.ranks, 0);
  if (job_.ranks.is_first()) task.solve({hessian ? &*hessian : nullptr, nullptr, tokens}, nullptr);
  job_.log.advance(task.cost());
}

std::function<void(const Routing&)> SequentialCalibrator::expert_counter(
    std::vector<int64_t>& counts) {
  return [&counts](const Routing& routing) {
    counts.resize(routing.experts.size());
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += std::ssize(routing.experts[i].tokens);
  };
}

void SequentialCalibrator::report_experts(const std::vector<int64_t>& own_counts) const {
  if (!spec().find<ExpertsSpec>()) return;
  const std::vector<int64_t> counts = job_.ranks.totals(own_counts);
  if (std::reduce(counts.begin(), counts.end()) == 0) return;
  const std::string& name = spec().find<ExpertsSpec>()->name;
  job_.journal.state().expert_tokens[name] = {counts.begin(), counts.end()};
  job_.log.detail("{}: tokens for each expert: {}", name, Json::array_of(counts).dump());
}

}  // namespace burnish
