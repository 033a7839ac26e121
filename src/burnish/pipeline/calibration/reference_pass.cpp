// The part of SequentialCalibrator that solves a block's stages in order, beside the dense model.
//
// Activations are not quantized here, even if they will be at run time. A stage that is fitted to
// noisy inputs learns to shrink them, and over many stages that loses more than the noise does.

#include "algorithms/stats/columns.h"
#include "model/cost.h"
#include "pipeline/calibration/stage_statistics.h"

namespace burnish {
namespace {

// Sorts the tasks of some sublayers into levels, such that no task's input depends on the layers of
// its own level. If two parallel layers write to the residual stream, the last gets its own level,
// so that it can correct the error of the first.
std::vector<StageTasks> levels_of(const BlockSpec& block, const SublayerRange& sublayers,
                                  const StageTasks& tasks) {
  const std::vector<StageSpec> stages = block.stages();
  std::map<int64_t, StageTasks> by_depth;
  for (const auto& [index, task] : tasks) {
    const auto place = static_cast<int64_t>(index);
    if (place < sublayers.stages.begin || place >= sublayers.stages.end) continue;
    const StageSpec& stage = stages[index];
    const bool corrects_residual = sublayers.ends_in_addition && place + 1 == sublayers.stages.end;
    const int64_t depth =
        stage.reads_residual ? -1 : (stage.writes_residual ? sublayers.stages.end : place);
    by_depth[corrects_residual ? INT64_MAX : depth][index] = task;
  }
  std::vector<StageTasks> levels;
  for (auto& entry : by_depth) levels.push_back(std::move(entry.second));
  return levels;
}

// The next norm divides each token by its RMS, so a token's error is measured relative to its RMS.
// Otherwise the few tokens with massive activations would decide every weight.
std::vector<float> inverse_sizes(Backend& backend, const Tensor& hidden) {
  std::vector<float> factors = mean_squares_of_rows(backend, hidden);
  for (float& factor : factors) factor = factor > 1e-30F ? 1 / std::sqrt(factor) : 0;
  return factors;
}

}  // namespace

// Handles the sublayers between two additions to the residual stream.
class SequentialCalibrator::ReferencePass {
 public:
  ReferencePass(SequentialCalibrator& calibrator, const Block& block, const Block& dense,
                const SublayerRange& sublayers, Activations& activations, Activations& reference)
      : calibrator_(calibrator),
        job_(calibrator.job_),
        backend_(calibrator.backend_),
        block_(block),
        dense_(dense),
        sublayers_(sublayers),
        activations_(activations),
        reference_(reference) {}

  void run(const StageTasks& tasks, double share) {
    const std::vector<StageTasks> levels = levels_of(calibrator_.spec(), sublayers_, tasks);
    share /= static_cast<double>(levels.size() + 1);
    const auto last = static_cast<size_t>(sublayers_.stages.end - 1);
    const bool corrects_residual =
        sublayers_.ends_in_addition && tasks.contains(last) && tasks.at(last)->uses_reference();
    for (const StageTasks& level : levels) {
      solve_level(level,
                  corrects_residual && level.contains(last) ? std::optional(last) : std::nullopt);
      advance(share);
    }
    if (!corrects_residual)
      calibrator_.pass(dense_, reference_, true, nullptr, nullptr, &sublayers_);
    std::vector<int64_t> counts;
    const Block::Observer counter{.on_routing = calibrator_.expert_counter(counts)};
    calibrator_.pass(block_, activations_, true, nullptr, &counter, &sublayers_);
    calibrator_.report_experts(counts);
    advance(share);
  }

 private:
  void advance(double share) const {
    for (const Batch& batch : activations_) {
      for (const int64_t length : batch.lengths())
        job_.log.advance(share * cost::reference_pass(calibrator_.spec(), length));
    }
  }

  void solve_level(const StageTasks& level, std::optional<size_t> last_stage) {
    StageStatistics statistics(job_, calibrator_, level, last_stage);
    for (const std::vector<size_t>& group : statistics.groups()) {
      const std::set<size_t> observed = statistics.open(group);
      for (size_t i = 0; i < activations_.size() && !observed.empty(); ++i) {
        Batch batch = fetch(backend_, activations_[i]);
        calibrator_.batch_ = &batch;
        if (last_stage) {
          compare_outputs(statistics, *last_stage, batch, reference_[i]);
        } else {
          compare_inputs(statistics, observed, batch, fetch(backend_, reference_[i]));
        }
        backend_.wait();
      }
      calibrator_.batch_ = nullptr;
      statistics.solve(group);
    }
    statistics.share();
  }

  // The dense block runs in lockstep with the compressed one, so only one stage's dense input is
  // held at a time. Every expert sees every token, so all their inputs would not fit in memory.
  void compare_inputs(StageStatistics& statistics, const std::set<size_t>& observed,
                      const Batch& batch, const Batch& reference) {
    std::map<size_t, Tensor> wanted;
    Block::Observer dense_observer{
        .on_input = [&](size_t stage,
                        const Tensor& x) { wanted[stage] = statistics.transformed(stage, x); },
        .all_tokens = job_.experts_see_all_tokens};
    for (const size_t stage : observed) {
      if (statistics.correlations(stage)) dense_observer.stages.insert(stage);
    }
    std::optional<Block::Observation> dense;
    if (!dense_observer.stages.empty())
      dense.emplace(dense_, backend_, reference, dense_observer, &sublayers_);

    const auto error_at = [&](size_t stage, const Tensor& x) {
      for (bool more = statistics.correlations(stage); more && !wanted.contains(stage);)
        more = dense->step();
      const auto own = wanted.extract(stage);
      return own ? ops::subtract(backend_, own.mapped(), x) : Tensor();
    };
    const auto compare = [&](size_t stage, const Tensor& given) {
      const Tensor x = statistics.observe(batch, stage, given);
      statistics.accumulate(stage, x, error_at(stage, x));
    };
    block_.observe(backend_, batch, {observed, compare, job_.experts_see_all_tokens}, &sublayers_);
    // The observers of the KV cache's scales also see the dense block's keys and values.
    if (dense) dense->finish();
  }

  // The last layer can correct the whole error of the residual stream, wherever that arose. This
  // also advances the reference activations past these sublayers.
  void compare_outputs(StageStatistics& statistics, size_t stage, Batch& batch, Batch& cached) {
    Batch reference = fetch(backend_, cached);
    dense_.forward(backend_, reference, nullptr, &sublayers_);
    Tensor x;
    const Block::Observer observer{{stage}, [&](size_t /*stage*/, const Tensor& given) {
                                     x = statistics.observe(batch, stage, given);
                                   }};
    block_.forward(backend_, batch, &observer, &sublayers_);
    calibrator_.model_.check_output(backend_, reference, calibrator_.index());
    const std::vector<float> factors = inverse_sizes(backend_, reference.hidden);
    const Tensor error = ops::subtract(backend_, reference.hidden, batch.hidden);
    statistics.accumulate(stage, ops::scale(backend_, x, factors, {}),
                          ops::scale(backend_, error, factors, {}));
    replace_hidden(job_, cached, reference.hidden);
  }

  SequentialCalibrator& calibrator_;
  Job& job_;
  Backend& backend_;
  const Block& block_;
  const Block& dense_;
  const SublayerRange& sublayers_;
  Activations& activations_;
  Activations& reference_;
};

void SequentialCalibrator::run_with_reference(const Block& block, Activations& activations,
                                              Activations& reference, const StageTasks& tasks) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the tasks change the block.
  const Block dense = block;
  const std::vector<SublayerRange> ranges = block.sublayer_ranges();
  for (const SublayerRange& sublayers : ranges)
    ReferencePass(*this, block, dense, sublayers, activations, reference)
        .run(tasks, 1 / static_cast<double>(ranges.size()));
}

}  // namespace burnish
