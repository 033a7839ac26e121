#include "pipeline/calibration/engine.h"

namespace burnish {
namespace {

int64_t square_of(const StageSpec& stage) {
  return stage.linears[0].inputs * stage.linears[0].inputs;
}

// The floats that experts' Hessians may take at once. It keeps memory proportional to the block.
int64_t expert_hessian_budget(const std::vector<StageSpec>& stages) {
  return sum_over(stages, [](const StageSpec& stage) { return weight_count(stage.linears); }) / 8;
}

class StageSolver {
 public:
  StageSolver(Context& context, const Engine& engine, const StageTasks& tasks)
      : context_(context), engine_(engine), stages_(engine.stages), tasks_(tasks) {}

  void run() {
    for (const std::vector<size_t>& group : form_groups()) {
      engine_.supply(open(group));
      solve(group);
    }
    for (const auto& [stage, task] : tasks_) task->share(owners_.at(stage));
  }

 private:
  // The statistics of one input, which several stages may read.
  struct Input {
    std::optional<Hessian> hessian;
    std::optional<ErrorCorrelation> correlation;
    int64_t tokens = 0;
    size_t accumulating_stage = 0;  // The first stage that reads the input.
    size_t readers = 0;
    bool feeds_experts = false;
  };

  [[nodiscard]] bool is_routed(size_t stage) const {
    return stages_[stage].role == StageSpec::kExpert && !engine_.experts_see_all_tokens;
  }

  Input& input_of(size_t stage) {
    const StageTask& task = *tasks_.at(stage);
    const bool shares = task.needs_hessian() && !task.transform() && !is_routed(stage);
    return inputs_[{shares, shares ? stages_[stage].input : stage, task.uses_reference()}];
  }

  // The stages form one group, unless the experts' Hessians do not fit in memory together.
  std::vector<std::vector<size_t>> form_groups() {
    std::vector<std::vector<size_t>> groups(1);
    const int64_t limit = expert_hessian_budget(stages_);
    int64_t floats = 0;
    for (const auto& [stage, task] : tasks_) {
      const bool is_expert = stages_[stage].role == StageSpec::kExpert;
      Input& input = input_of(stage);
      if (input.readers++ == 0) input.accumulating_stage = stage;
      input.feeds_experts = input.feeds_experts || is_expert;
      const bool counts = is_expert && input.accumulating_stage == stage && task->needs_hessian();
      if (counts && floats > 0 && floats + square_of(stages_[stage]) > limit) {
        groups.emplace_back();
        floats = 0;
      }
      floats += counts ? square_of(stages_[stage]) : 0;
      groups.back().push_back(stage);
    }
    return groups;
  }

  // Allocates the group's statistics, and returns the request that fills them.
  Engine::Request open(const std::vector<size_t>& group) {
    Engine::Request request{.on_input = std::bind_front(&StageSolver::add, this)};
    for (const size_t stage : group) {
      const StageTask& task = *tasks_.at(stage);
      Input& input = input_of(stage);
      if (task.observes()) request.stages.insert(stage);
      if (input.accumulating_stage != stage || !task.needs_hessian()) continue;
      const LinearSpec& linear = stages_[stage].linears[0];
      input.hessian.emplace(context_.backend, linear.inputs);
      // The dense model may route different tokens to an expert, so there is nothing to compare.
      if (!task.uses_reference() || is_routed(stage)) continue;
      if (stage == engine_.output_stage) {
        input.correlation.emplace(context_.backend, ErrorCorrelation::kOutputs, linear.outputs,
                                  linear.inputs);
      } else {
        input.correlation.emplace(context_.backend, ErrorCorrelation::kInputs, linear.inputs,
                                  linear.inputs);
        request.with_reference.insert(stage);
      }
    }
    return request;
  }

  void add(size_t stage, const LayerInput& given) {
    Backend& backend = engine_.backend;
    StageTask& task = *tasks_.at(stage);
    const auto rotated = [&, transform = task.transform()](const Tensor& values) {
      return transform ? (*transform)(backend, values) : values;
    };
    Tensor x = rotated(given.values);
    task.observe(x, given.lengths);
    Input& input = input_of(stage);
    if (input.accumulating_stage != stage) return;
    Tensor error = given.output_error;
    if (given.reference.defined()) error = ops::subtract(backend, rotated(given.reference), x);
    if (!given.token_weights.empty()) {
      x = ops::scale(backend, x, given.token_weights, {});
      error = ops::scale(backend, error, given.token_weights, {});
    }
    input.tokens += x.rows();
    if (input.hessian) input.hessian->add(backend, x);
    if (input.correlation) input.correlation->add(backend, error, x);
  }

  // All communication comes before the first solve, so that no rank waits for another's solve.
  void solve(const std::vector<size_t>& group) {
    Ranks& ranks = context_.ranks;
    const auto costs = map_to_vector(group, [&](size_t stage) { return tasks_.at(stage)->cost(); });
    const std::vector<int> owners = ranks.assign_tasks(costs);
    for (size_t i = 0; i < group.size(); ++i) {
      owners_[group[i]] = owners[i];
      tasks_.at(group[i])->merge();
      Input& input = input_of(group[i]);
      if (input.accumulating_stage != group[i]) continue;
      input.tokens = ranks.total(input.tokens);
      const int to = input.readers > 1 ? Transport::kEveryone : owners[i];
      if (input.hessian) input.hessian->merge(context_.backend, ranks, to);
      if (input.correlation) input.correlation->merge(context_.backend, ranks, to);
      if (input.hessian && input.readers > 1 && input.feeds_experts) input.hessian->keep_factors();
    }
    SweepQueue queue(context_.backend);
    for (size_t i = 0; i < group.size(); ++i) {
      Input& input = input_of(group[i]);
      if (owners[i] == ranks.own()) {
        tasks_.at(group[i])->solve(
            {input.hessian ? &*input.hessian : nullptr,
             input.correlation ? &*input.correlation : nullptr, input.tokens},
            &queue);
        context_.log.advance(costs[i]);
      }
      if (--input.readers > 0) continue;
      input.hessian.reset();
      input.correlation.reset();
    }
    queue.finish();
  }

  Context& context_;
  const Engine& engine_;
  const std::vector<StageSpec>& stages_;
  const StageTasks& tasks_;
  std::map<std::tuple<bool, size_t, bool>, Input> inputs_;
  std::map<size_t, int> owners_;
};

}  // namespace

void solve_stages(Context& context, const Engine& engine, const StageTasks& tasks) {
  StageSolver(context, engine, tasks).run();
}

int64_t hessian_floats(const BlockSpec& block) {
  const std::vector<StageSpec> stages = block.stages();
  int64_t plain = 0;
  int64_t largest_expert = 0;
  for (const StageSpec& stage : stages) {
    if (stage.role == StageSpec::kExpert) {
      largest_expert = std::max(largest_expert, square_of(stage));
    } else {
      plain += square_of(stage);
    }
  }
  const auto first_expert = std::ranges::find(stages, StageSpec::kExpert, &StageSpec::role);
  if (first_expert == stages.end()) return plain;
  // The Hessian of the experts' shared input keeps up to three Cholesky factors.
  return plain + std::max(largest_expert, expert_hessian_budget(stages)) +
         3 * square_of(*first_expert);
}

}  // namespace burnish
