// The part of SequentialCalibrator that takes a block's stages in turn, beside the dense model.
//
// No input is rounded here, even if it will be at run time. A stage that is fitted to noisy inputs
// learns to shrink them, and over many stages that loses more than the noise does.

#include "algorithms/stats/columns.h"
#include "model/cost.h"
#include "pipeline/calibration/stage_rounds.h"

namespace burnish {
namespace {

// The tasks of a leg, in groups whose inputs do not depend on each other's layers. Of two writers
// side by side, the last can make up for the first.
std::vector<StageTasks> waves_of(const BlockSpec& block, const Block::Leg& leg,
                                 const StageTasks& tasks) {
  const std::vector<StageSpec> stages = block.stages();
  std::map<int64_t, StageTasks> by_depth;
  for (const auto& [index, task] : tasks) {
    const auto place = static_cast<int64_t>(index);
    if (place < leg.stages.begin || place >= leg.stages.end) continue;
    const StageSpec& stage = stages[index];
    const bool closes = leg.ends_plainly && place + 1 == leg.stages.end;
    const int64_t depth = stage.reads_stream ? -1 : (stage.writes_stream ? leg.stages.end : place);
    by_depth[closes ? INT64_MAX : depth][index] = task;
  }
  std::vector<StageTasks> waves;
  for (auto& entry : by_depth) waves.push_back(std::move(entry.second));
  return waves;
}

// The next norm divides a token by its size, so that is what its error is measured against.
// Otherwise the few tokens with massive activations would decide every weight.
std::vector<float> inverse_sizes(Backend& backend, const Tensor& hidden) {
  std::vector<float> factors = mean_squares_of_rows(backend, hidden);
  for (float& factor : factors) factor = factor > 1e-30F ? 1 / std::sqrt(factor) : 0;
  return factors;
}

}  // namespace

// One leg of one block.
class SequentialCalibrator::ReferencePass {
 public:
  ReferencePass(SequentialCalibrator& walk, const Block& block, const Block& dense,
                const Block::Leg& leg, Activations& stream, Activations& ideal)
      : walk_(walk),
        job_(walk.job_),
        backend_(walk.backend_),
        block_(block),
        dense_(dense),
        leg_(leg),
        stream_(stream),
        ideal_(ideal) {}

  void run(const StageTasks& tasks, double share) {
    const std::vector<StageTasks> waves = waves_of(walk_.spec(), leg_, tasks);
    share /= static_cast<double>(waves.size() + 1);
    const auto last = static_cast<size_t>(leg_.stages.end - 1);
    const bool closes =
        leg_.ends_plainly && tasks.contains(last) && tasks.at(last)->uses_reference();
    for (const StageTasks& wave : waves) {
      take(wave, closes && wave.contains(last) ? std::optional(last) : std::nullopt);
      advance(share);
    }
    if (!closes) walk_.pass(dense_, ideal_, true, nullptr, nullptr, &leg_);
    std::vector<int64_t> counts;
    const Block::Observer counter{.on_routing = walk_.expert_counter(counts)};
    walk_.pass(block_, stream_, true, nullptr, &counter, &leg_);
    walk_.report_experts(counts);
    advance(share);
  }

 private:
  void advance(double share) const {
    for (const Batch& batch : stream_) {
      for (const int64_t length : batch.lengths())
        job_.log.advance(share * cost::reference_pass(walk_.spec(), length));
    }
  }

  void take(const StageTasks& wave, std::optional<size_t> closing) {
    StageRounds rounds(job_, walk_, wave, closing);
    for (const std::vector<size_t>& round : rounds.rounds()) {
      const std::set<size_t> watched = rounds.open(round);
      for (size_t i = 0; i < stream_.size() && !watched.empty(); ++i) {
        Batch batch = fetch(backend_, stream_[i]);
        walk_.batch_ = &batch;
        if (closing) {
          compare_outputs(rounds, *closing, batch, ideal_[i]);
        } else {
          compare_inputs(rounds, watched, batch, fetch(backend_, ideal_[i]));
        }
        backend_.wait();
      }
      walk_.batch_ = nullptr;
      rounds.solve(round);
    }
    rounds.share();
  }

  // The dense block runs in lockstep with the compressed one, so only one stage's dense input is
  // held at a time. Every expert sees every token, so all their inputs would not fit in memory.
  void compare_inputs(StageRounds& rounds, const std::set<size_t>& watched, const Batch& batch,
                      const Batch& ideal) {
    std::map<size_t, Tensor> wanted;
    Block::Observer dense_observer{
        .on_input = [&](size_t stage, const Tensor& x) { wanted[stage] = rounds.turned(stage, x); },
        .all_tokens = job_.experts_see_all_tokens};
    for (const size_t stage : watched) {
      if (rounds.correlations(stage)) dense_observer.stages.insert(stage);
    }
    std::optional<Block::Observation> dense;
    if (!dense_observer.stages.empty())
      dense.emplace(dense_, backend_, ideal, dense_observer, &leg_);

    const auto gap_at = [&](size_t stage, const Tensor& x) {
      for (bool more = rounds.correlations(stage); more && !wanted.contains(stage);)
        more = dense->step();
      const auto own = wanted.extract(stage);
      return own ? ops::subtract(backend_, own.mapped(), x) : Tensor();
    };
    const auto compare = [&](size_t stage, const Tensor& given) {
      const Tensor x = rounds.show(batch, stage, given);
      rounds.gather(stage, x, gap_at(stage, x));
    };
    block_.observe(backend_, batch, {watched, compare, job_.experts_see_all_tokens}, &leg_);
    // The observers of the KV cache's scales also see the dense block's keys and values.
    if (dense) dense->finish();
  }

  // The last layer can make up for all that is wrong with the residual stream, wherever that came
  // from. The dense model's side is then done with this leg.
  void compare_outputs(StageRounds& rounds, size_t stage, Batch& batch, Batch& shelved) {
    Batch ideal = fetch(backend_, shelved);
    dense_.forward(backend_, ideal, nullptr, &leg_);
    Tensor x;
    const Block::Observer observer{{stage}, [&](size_t /*stage*/, const Tensor& given) {
                                     x = rounds.show(batch, stage, given);
                                   }};
    block_.forward(backend_, batch, &observer, &leg_);
    walk_.model_.check_output(backend_, ideal, walk_.index());
    const std::vector<float> factors = inverse_sizes(backend_, ideal.hidden);
    const Tensor gap = ops::subtract(backend_, ideal.hidden, batch.hidden);
    rounds.gather(stage, ops::scale(backend_, x, factors, {}),
                  ops::scale(backend_, gap, factors, {}));
    replace_hidden(job_, shelved, ideal.hidden);
  }

  SequentialCalibrator& walk_;
  Job& job_;
  Backend& backend_;
  const Block& block_;
  const Block& dense_;
  const Block::Leg& leg_;
  Activations& stream_;
  Activations& ideal_;
};

void SequentialCalibrator::run_with_reference(const Block& block, Activations& stream,
                                              Activations& ideal, const StageTasks& tasks) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the tasks change the block.
  const Block dense = block;
  const std::vector<Block::Leg> legs = block.legs();
  for (const Block::Leg& leg : legs)
    ReferencePass(*this, block, dense, leg, stream, ideal)
        .run(tasks, 1 / static_cast<double>(legs.size()));
}

}  // namespace burnish
