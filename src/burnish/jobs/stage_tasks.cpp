// The part of BlockWalk that gathers statistics and shares out the solves.

#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "jobs/block_walk.h"

namespace burnish {
namespace {

int64_t square_of(const StageSpec& stage) {
  return stage.linears[0].inputs * stage.linears[0].inputs;
}

// For the Hessians of experts. With it, memory follows the block's weights.
int64_t allowance(const BlockSpec& block) { return weight_count(block.linears()) / 8; }

// One input, which several stages may read.
struct Input {
  std::optional<Hessian> hessian;
  int64_t tokens = 0;
  size_t observer = 0;  // The stage at which it is seen.
  size_t readers = 0;
};

class Rounds {
 public:
  Rounds(Job& job, const BlockSpec& block, const StageTasks& tasks)
      : job_(job), stages_(block.stages()), tasks_(tasks) {
    const int64_t limit = allowance(block);
    int64_t floats = 0;
    for (const auto& [stage, task] : tasks) {
      Input& input = input_of(stage);
      if (input.readers++ == 0) input.observer = stage;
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

  [[nodiscard]] const std::vector<std::vector<size_t>>& rounds() const { return rounds_; }

  /// Returns the stages to watch.
  std::set<size_t> open(const std::vector<size_t>& round) {
    std::set<size_t> watched;
    for (const size_t stage : round) {
      if (tasks_.at(stage)->observes()) watched.insert(stage);
      if (Input& input = input_of(stage);
          input.observer == stage && tasks_.at(stage)->needs_hessian())
        input.hessian.emplace(job_.backend, stages_[stage].linears[0].inputs);
    }
    return watched;
  }

  void observe(const Batch& batch, size_t stage, const Tensor& given) {
    StageTask& task = *tasks_.at(stage);
    Backend& backend = job_.backend.approximate();
    const Tensor x = task.turn() ? (*task.turn())(backend, given) : given;
    task.observe(batch, x);
    Input& input = input_of(stage);
    if (input.observer != stage) return;
    input.tokens += x.rows();
    if (input.hessian) input.hessian->add(backend, x);
  }

  // Every exchange comes before the first solve, so that no rank waits for another's.
  void solve(const std::vector<size_t>& round) {
    Ranks& ranks = job_.ranks;
    std::vector<double> costs;
    for (const size_t stage : round) costs.push_back(tasks_.at(stage)->cost());
    const std::vector<int> owners = ranks.deal(costs);
    for (size_t i = 0; i < round.size(); ++i) {
      owners_[round[i]] = owners[i];
      tasks_.at(round[i])->merge();
      Input& input = input_of(round[i]);
      if (input.observer != round[i]) continue;
      input.tokens = ranks.total(input.tokens);
      if (input.hessian)
        input.hessian->merge(job_.backend, ranks,
                             input.readers > 1 ? Transport::kEveryone : owners[i]);
    }
    for (size_t i = 0; i < round.size(); ++i) {
      Input& input = input_of(round[i]);
      if (owners[i] == ranks.own()) {
        tasks_.at(round[i])->solve(input.hessian ? &*input.hessian : nullptr, input.tokens);
        job_.log.advance(costs[i]);
      }
      if (--input.readers == 0) input.hessian.reset();
    }
  }

  void share() const {
    for (const auto& [stage, task] : tasks_) task->share(owners_.at(stage));
  }

 private:
  Input& input_of(size_t stage) {
    const StageTask& task = *tasks_.at(stage);
    const bool routed = stages_[stage].role == StageSpec::kExpert && !job_.experts_see_all_tokens;
    const bool shares = task.needs_hessian() && !task.turn() && !routed;
    return inputs_[{shares, shares ? stages_[stage].input : stage}];
  }

  Job& job_;
  std::vector<StageSpec> stages_;
  const StageTasks& tasks_;
  std::map<std::pair<bool, size_t>, Input> inputs_;
  std::vector<std::vector<size_t>> rounds_{1};
  std::map<size_t, int> owners_;
};

}  // namespace

void BlockWalk::run(const Block& block, Stream& stream, bool propagates, PassCost cost,
                    const StageTasks& tasks) {
  Rounds rounds(job_, spec(), tasks);
  BURNISH_ASSERT(!propagates || rounds.rounds().size() == 1);
  for (const std::vector<size_t>& round : rounds.rounds()) {
    const bool first = &round == rounds.rounds().data();
    Block::Observer observer{
        rounds.open(round),
        [&](size_t stage, const Tensor& input) { rounds.observe(*batch_, stage, input); },
        job_.experts_see_all_tokens};
    std::vector<int64_t> counts(first && spec().experts ? spec().experts->experts.size() : 0);
    if (!counts.empty()) {
      observer.on_routing = [&](const Routing& routing) {
        for (size_t i = 0; i < counts.size(); ++i)
          counts[i] += std::ssize(routing.experts[i].tokens);
      };
    }
    pass(block, stream, propagates, first ? cost : nullptr, &observer);
    if (!counts.empty()) report_experts(counts);
    rounds.solve(round);
  }
  rounds.share();
}

void BlockWalk::run_on_head(const Neck& neck, const Stream& stream, StageTask& task) {
  Backend& backend = job_.backend;
  std::optional<Hessian> hessian;
  if (task.needs_hessian()) hessian.emplace(backend, model_.spec().head.inputs);
  int64_t tokens = 0;
  for (const Batch& batch : stream) {
    Tensor x = neck(backend, backend.upload(batch.hidden));
    if (task.turn()) x = (*task.turn())(backend, x);
    task.observe(batch, x);
    if (hessian) hessian->add(backend.approximate(), x);
    tokens += x.rows();
    backend.wait();  // Or all that was spilled would be on its way at once.
  }
  task.merge();
  tokens = job_.ranks.total(tokens);
  if (hessian) hessian->merge(backend, job_.ranks, 0);
  if (job_.ranks.is_first()) task.solve(hessian ? &*hessian : nullptr, tokens);
  job_.log.advance(task.cost());
}

void BlockWalk::report_experts(const std::vector<int64_t>& own_counts) const {
  const std::vector<int64_t> counts = job_.ranks.totals(own_counts);
  if (std::reduce(counts.begin(), counts.end()) == 0) return;
  const std::string& name = spec().experts->name;
  job_.journal.state().expert_tokens[name] = {counts.begin(), counts.end()};
  job_.log.detail("{}: tokens for each expert: {}", name, Json::array_of(counts).dump());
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
  return plain + (block.experts ? std::max(largest, allowance(block)) : 0);
}

}  // namespace burnish
