// The part of SequentialCalibrator that collects statistics and runs the solves.

#include <numeric>

#include "base/error.h"
#include "model/sublayers/experts.h"
#include "pipeline/calibration/stage_statistics.h"

namespace burnish {

void SequentialCalibrator::run(const Block& block, Activations& activations, bool propagates,
                               PassCost cost, const StageTasks& tasks) {
  StageStatistics statistics(job_, *this, tasks);
  BURNISH_ASSERT(!propagates || statistics.groups().size() == 1);
  for (const std::vector<size_t>& group : statistics.groups()) {
    const bool first = &group == statistics.groups().data();
    Block::Observer observer{statistics.open(group),
                             [&](size_t stage, const Tensor& input) {
                               statistics.accumulate(stage,
                                                     statistics.observe(*batch_, stage, input));
                             },
                             job_.experts_see_all_tokens};
    std::vector<int64_t> counts;
    if (first) observer.on_routing = expert_counter(counts);
    pass(block, activations, propagates, first ? cost : nullptr, &observer);
    if (first) report_experts(counts);
    statistics.solve(group);
  }
  statistics.share();
}

void SequentialCalibrator::run_on_head(const FinalLayers& neck, const Activations& activations,
                                       StageTask& task) {
  Backend& backend = job_.backend;
  std::optional<Hessian> hessian;
  if (task.needs_hessian()) hessian.emplace(backend, model_.spec().head.inputs);
  int64_t tokens = 0;
  for (const Batch& batch : activations) {
    Tensor x = neck(backend, backend.upload(batch.hidden));
    if (task.transform()) x = (*task.transform())(backend, x);
    task.observe(batch, x);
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
