#include "pipeline/calibration/stage_statistics.h"

#include "model/sublayers/experts.h"

namespace burnish {
namespace {

int64_t square_of(const StageSpec& stage) {
  return stage.linears[0].inputs * stage.linears[0].inputs;
}

// The floats that experts' Hessians may take at once. It keeps memory proportional to the block.
int64_t expert_hessian_budget(const BlockSpec& block) { return weight_count(block.linears()) / 8; }

}  // namespace

StageStatistics::StageStatistics(Job& job, const SequentialCalibrator& calibrator,
                                 const StageTasks& tasks, std::optional<size_t> last_stage)
    : job_(job),
      backend_(calibrator.backend()),
      stages_(calibrator.spec().stages()),
      tasks_(tasks),
      last_stage_(last_stage) {
  const int64_t limit = expert_hessian_budget(calibrator.spec());
  int64_t floats = 0;
  for (const auto& [stage, task] : tasks) {
    Input& input = input_of(stage);
    if (input.readers++ == 0) input.observer = stage;
    input.feeds_experts = input.feeds_experts || stages_[stage].role == StageSpec::kExpert;
    const bool counts = stages_[stage].role == StageSpec::kExpert && input.observer == stage &&
                        task->needs_hessian();
    if (counts && floats > 0 && floats + square_of(stages_[stage]) > limit) {
      groups_.emplace_back();
      floats = 0;
    }
    floats += counts ? square_of(stages_[stage]) : 0;
    groups_.back().push_back(stage);
  }
}

bool StageStatistics::is_routed(size_t stage) const {
  return stages_[stage].role == StageSpec::kExpert && !job_.experts_see_all_tokens;
}

StageStatistics::Input& StageStatistics::input_of(size_t stage) {
  const StageTask& task = *tasks_.at(stage);
  const bool shares = task.needs_hessian() && !task.transform() && !is_routed(stage);
  return inputs_[{shares, shares ? stages_[stage].input : stage, task.uses_reference()}];
}

std::set<size_t> StageStatistics::open(const std::vector<size_t>& group) {
  std::set<size_t> observed;
  for (const size_t stage : group) {
    const StageTask& task = *tasks_.at(stage);
    if (task.observes()) observed.insert(stage);
    if (!accumulates(stage) || !task.needs_hessian()) continue;
    const LinearSpec& linear = stages_[stage].linears[0];
    Input& input = input_of(stage);
    input.hessian.emplace(job_.backend, linear.inputs);
    // The dense model may route different tokens to an expert, so there is nothing to compare.
    if (!task.uses_reference() || is_routed(stage)) continue;
    input.correlation.emplace(
        job_.backend, stage == last_stage_ ? ErrorCorrelation::kOutputs : ErrorCorrelation::kInputs,
        stage == last_stage_ ? linear.outputs : linear.inputs, linear.inputs);
  }
  return observed;
}

Tensor StageStatistics::transformed(size_t stage, const Tensor& given) const {
  const std::optional<Transform> transform = tasks_.at(stage)->transform();
  return transform ? (*transform)(backend_, given) : given;
}

Tensor StageStatistics::observe(const Batch& batch, size_t stage, const Tensor& given) const {
  Tensor x = transformed(stage, given);
  tasks_.at(stage)->observe(batch, x);
  return x;
}

void StageStatistics::accumulate(size_t stage, const Tensor& x, const Tensor& error) {
  if (!accumulates(stage)) return;
  Input& input = input_of(stage);
  input.tokens += x.rows();
  if (input.hessian) input.hessian->add(backend_, x);
  if (input.correlation) input.correlation->add(backend_, error, x);
}

// All communication comes before the first solve, so that no rank waits for another's solve.
void StageStatistics::solve(const std::vector<size_t>& group) {
  Ranks& ranks = job_.ranks;
  std::vector<double> costs;
  for (const size_t stage : group) costs.push_back(tasks_.at(stage)->cost());
  const std::vector<int> owners = ranks.assign_tasks(costs);
  for (size_t i = 0; i < group.size(); ++i) {
    owners_[group[i]] = owners[i];
    tasks_.at(group[i])->merge();
    if (!accumulates(group[i])) continue;
    Input& input = input_of(group[i]);
    input.tokens = ranks.total(input.tokens);
    const int to = input.readers > 1 ? Transport::kEveryone : owners[i];
    if (input.hessian) input.hessian->merge(job_.backend, ranks, to);
    if (input.correlation) input.correlation->merge(job_.backend, ranks, to);
    if (input.hessian && input.readers > 1 && input.feeds_experts) input.hessian->keep_factors();
  }
  SweepQueue queue(job_.backend);
  for (size_t i = 0; i < group.size(); ++i) {
    Input& input = input_of(group[i]);
    if (owners[i] == ranks.own()) {
      tasks_.at(group[i])->solve({input.hessian ? &*input.hessian : nullptr,
                                  input.correlation ? &*input.correlation : nullptr, input.tokens},
                                 &queue);
      job_.log.advance(costs[i]);
    }
    if (--input.readers > 0) continue;
    input.hessian.reset();
    input.correlation.reset();
  }
  queue.finish();
}

void StageStatistics::share() const {
  for (const auto& [stage, task] : tasks_) task->share(owners_.at(stage));
}

int64_t hessian_floats(const BlockSpec& block) {
  int64_t plain = 0;
  int64_t largest = 0;
  for (const StageSpec& stage : block.stages()) {
    if (stage.role == StageSpec::kExpert) {
      largest = std::max(largest, square_of(stage));
    } else {
      plain += square_of(stage);
    }
  }
  if (!block.find<ExpertsSpec>()) return plain;
  // The Hessian of the experts' shared input keeps up to three Cholesky factors.
  const int64_t width = block.find<ExpertsSpec>()->router.inputs;
  return plain + std::max(largest, expert_hessian_budget(block)) + 3 * width * width;
}

}  // namespace burnish
