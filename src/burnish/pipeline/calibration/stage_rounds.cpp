#include "pipeline/calibration/stage_rounds.h"

namespace burnish {
namespace {

int64_t square_of(const StageSpec& stage) {
  return stage.linears[0].inputs * stage.linears[0].inputs;
}

// For the Hessians of experts. With it, memory follows the block's weights.
int64_t allowance(const BlockSpec& block) { return weight_count(block.linears()) / 8; }

}  // namespace

StageRounds::StageRounds(Job& job, const SequentialCalibrator& walk, const StageTasks& tasks,
                         std::optional<size_t> closing)
    : job_(job),
      backend_(walk.backend()),
      stages_(walk.spec().stages()),
      tasks_(tasks),
      closing_(closing) {
  const int64_t limit = allowance(walk.spec());
  int64_t floats = 0;
  for (const auto& [stage, task] : tasks) {
    Input& input = input_of(stage);
    if (input.readers++ == 0) input.observer = stage;
    input.feeds_experts = input.feeds_experts || stages_[stage].role == StageSpec::kExpert;
    const bool counts = stages_[stage].role == StageSpec::kExpert && input.observer == stage &&
                        task->needs_hessian();
    if (counts && floats > 0 && floats + square_of(stages_[stage]) > limit) {
      rounds_.emplace_back();
      floats = 0;
    }
    floats += counts ? square_of(stages_[stage]) : 0;
    rounds_.back().push_back(stage);
  }
}

bool StageRounds::is_routed(size_t stage) const {
  return stages_[stage].role == StageSpec::kExpert && !job_.experts_see_all_tokens;
}

StageRounds::Input& StageRounds::input_of(size_t stage) {
  const StageTask& task = *tasks_.at(stage);
  const bool shares = task.needs_hessian() && !task.transform() && !is_routed(stage);
  return inputs_[{shares, shares ? stages_[stage].input : stage, task.uses_reference()}];
}

std::set<size_t> StageRounds::open(const std::vector<size_t>& round) {
  std::set<size_t> watched;
  for (const size_t stage : round) {
    const StageTask& task = *tasks_.at(stage);
    if (task.observes()) watched.insert(stage);
    if (!gathers(stage) || !task.needs_hessian()) continue;
    const LinearSpec& linear = stages_[stage].linears[0];
    Input& input = input_of(stage);
    input.hessian.emplace(job_.backend, linear.inputs);
    // The dense model may route other tokens there.
    if (!task.uses_reference() || is_routed(stage)) continue;
    input.correlation.emplace(
        job_.backend, stage == closing_ ? ErrorCorrelation::kOutputs : ErrorCorrelation::kInputs,
        stage == closing_ ? linear.outputs : linear.inputs, linear.inputs);
  }
  return watched;
}

Tensor StageRounds::transformed(size_t stage, const Tensor& given) const {
  const std::optional<Transform> transform = tasks_.at(stage)->transform();
  return transform ? (*transform)(backend_, given) : given;
}

Tensor StageRounds::show(const Batch& batch, size_t stage, const Tensor& given) const {
  Tensor x = transformed(stage, given);
  tasks_.at(stage)->observe(batch, x);
  return x;
}

void StageRounds::gather(size_t stage, const Tensor& x, const Tensor& gap) {
  if (!gathers(stage)) return;
  Input& input = input_of(stage);
  input.tokens += x.rows();
  if (input.hessian) input.hessian->add(backend_, x);
  if (input.correlation) input.correlation->add(backend_, gap, x);
}

// Every exchange comes before the first solve, so that no rank waits for another's.
void StageRounds::solve(const std::vector<size_t>& round) {
  Ranks& ranks = job_.ranks;
  std::vector<double> costs;
  for (const size_t stage : round) costs.push_back(tasks_.at(stage)->cost());
  const std::vector<int> owners = ranks.deal(costs);
  for (size_t i = 0; i < round.size(); ++i) {
    owners_[round[i]] = owners[i];
    tasks_.at(round[i])->merge();
    if (!gathers(round[i])) continue;
    Input& input = input_of(round[i]);
    input.tokens = ranks.total(input.tokens);
    const int to = input.readers > 1 ? Transport::kEveryone : owners[i];
    if (input.hessian) input.hessian->merge(job_.backend, ranks, to);
    if (input.correlation) input.correlation->merge(job_.backend, ranks, to);
    if (input.hessian && input.readers > 1 && input.feeds_experts) input.hessian->keep_factors();
  }
  SweepQueue queue(job_.backend);
  for (size_t i = 0; i < round.size(); ++i) {
    Input& input = input_of(round[i]);
    if (owners[i] == ranks.own()) {
      tasks_.at(round[i])->solve({input.hessian ? &*input.hessian : nullptr,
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

void StageRounds::share() const {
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
  if (!block.experts) return plain;
  // The input that they share keeps up to three factors.
  const int64_t width = block.experts->router.inputs;
  return plain + std::max(largest, allowance(block)) + 3 * width * width;
}

}  // namespace burnish
