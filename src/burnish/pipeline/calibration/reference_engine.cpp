// The part of SequentialCalibrator that solves a block's stages in order, beside the dense model.
//
// Activations are not quantized here, even if they will be at run time. A stage that is fitted to
// noisy inputs learns to shrink them, and over many stages that loses more than the noise does.

#include "algorithms/stats/columns.h"
#include "model/cost.h"
#include "pipeline/calibration/sequential_calibrator.h"

namespace burnish {
namespace {

// Sorts the tasks of some sublayers into levels, such that no task's input depends on the layers of
// its own level. If two parallel layers write to the residual stream, the last gets its own level,
// so that it can correct the error of the first. The order is: stages that read the residual
// stream, stages inside a sublayer, stages that write to the stream, and the last of the writers.
std::vector<StageTasks> levels_of(const BlockSpec& block, const SublayerRange& sublayers,
                                  const StageTasks& tasks) {
  const std::vector<StageSpec> stages = block.stages();
  std::map<int64_t, StageTasks> by_depth;
  for (const auto& [index, task] : tasks) {
    const auto place = static_cast<int64_t>(index);
    if (place < sublayers.stages.begin || place >= sublayers.stages.end) continue;
    const StageSpec& stage = stages[index];
    const bool follows_experts = stage.role != StageSpec::kExpert &&
                                 place > sublayers.stages.begin &&
                                 stages[index - 1].role == StageSpec::kExpert;
    const bool is_last_writer =
        (sublayers.ends_in_addition || follows_experts) && place + 1 == sublayers.stages.end;
    const int64_t depth =
        stage.reads_residual
            ? -1
            : (stage.writes_residual ? sublayers.stages.end : static_cast<int64_t>(stage.input));
    by_depth[is_last_writer ? INT64_MAX : depth][index] = task;
  }
  return map_to_vector(by_depth, [](auto& entry) { return std::move(entry.second); });
}

// The next norm divides each token by its RMS, so a token's error is measured relative to its RMS.
// Otherwise the few tokens with massive activations would decide every weight.
std::vector<float> inverse_rms(Backend& backend, const Tensor& hidden) {
  std::vector<float> factors = mean_squares_of_rows(backend, hidden);
  for (float& factor : factors) factor = factor > 1e-30F ? 1 / std::sqrt(factor) : 0;
  return factors;
}

// An error counts at most as much as one of the token's own size. A token may get a massive
// activation only in the compressed model, and no layer can undo that without ruining all others.
std::vector<float> weights_of_errors(Backend& backend, const Tensor& reference,
                                     const Tensor& errors) {
  std::vector<float> weights = inverse_rms(backend, reference);
  const std::vector<float> limits = inverse_rms(backend, errors);
  for (size_t i = 0; i < weights.size(); ++i) {
    if (limits[i] > 0) weights[i] = std::min(weights[i], limits[i]);
  }
  return weights;
}

}  // namespace

// Supplies the inputs of the sublayers between two additions to the residual stream.
struct SequentialCalibrator::ReferenceRun {
  // One model's block and its activations.
  struct Stream {
    const Block& block;
    Activations& activations;
  };

  void operator()(const Engine::Request& request) const {
    for (size_t i = 0; i < compressed.activations.size() && !request.stages.empty(); ++i) {
      Batch batch = fetch(backend, compressed.activations[i]);
      calibrator.batch_ = &batch;
      if (output_stage) {
        compare_outputs(request, batch, dense.activations[i]);
      } else {
        compare_inputs(request, batch, fetch(backend, dense.activations[i]));
      }
      backend.wait();
    }
    calibrator.batch_ = nullptr;
  }

  // The dense block runs in lockstep with the compressed one, so only one stage's dense input is
  // held at a time. If every expert sees every token, all their inputs would not fit in memory.
  void compare_inputs(const Engine::Request& request, const Batch& batch,
                      const Batch& reference) const {
    const bool all_tokens = calibrator.job_.experts_see_all_tokens;
    std::map<size_t, Tensor> dense_inputs;
    const Block::Hook dense_hook{request.with_reference,
                                 [&](size_t stage, const Tensor& x) { dense_inputs[stage] = x; },
                                 all_tokens};
    std::optional<Block::Observation> dense_run;
    if (!request.with_reference.empty())
      dense_run.emplace(dense.block, backend, reference, dense_hook, &sublayers);

    const auto compare = [&](size_t stage, const Tensor& x) {
      for (bool more = request.with_reference.contains(stage);
           more && !dense_inputs.contains(stage);)
        more = dense_run->step();
      const auto found = dense_inputs.extract(stage);
      LayerInput input{x, batch.lengths(), found ? found.mapped() : Tensor()};
      if (input.reference.defined() && stages[stage].has_relative_errors)
        input.token_weights = inverse_rms(backend, x);
      request.on_input(stage, input);
    };
    compressed.block.observe(backend, batch, {request.stages, compare, all_tokens}, &sublayers);
    // The dense block is a copy that shares the hooks which measure the KV cache's ranges. It runs
    // to its end, so that the scales cover its keys and values too.
    if (dense_run) dense_run->finish();
  }

  // The last layer can correct the whole error of the residual stream, wherever that arose. This
  // also advances the reference activations past these sublayers.
  void compare_outputs(const Engine::Request& request, Batch& batch, Batch& cached) const {
    Batch reference = fetch(backend, cached);
    dense.block.forward(backend, reference, nullptr, &sublayers);
    LayerInput input{.lengths = batch.lengths()};
    const Block::Hook hook{request.stages,
                           [&](size_t /*stage*/, const Tensor& x) { input.values = x; }};
    compressed.block.forward(backend, batch, &hook, &sublayers);
    calibrator.model_.check_output(backend, reference, calibrator.index());
    input.output_error = ops::subtract(backend, reference.hidden, batch.hidden);
    input.token_weights = weights_of_errors(backend, reference.hidden, input.output_error);
    if (sublayers.multiplier != 1)
      input.output_error = ops::scale(backend, input.output_error, 1 / sublayers.multiplier);
    request.on_input(*output_stage, input);
    replace_hidden(calibrator.job_, cached, reference);
  }

  SequentialCalibrator& calibrator;
  Backend& backend;
  Stream compressed;
  Stream dense;
  const SublayerRange& sublayers;
  const std::vector<StageSpec>& stages;
  std::optional<size_t> output_stage;
};

void SequentialCalibrator::run_with_reference(const Block& block, Activations& activations,
                                              Activations& reference, const StageTasks& tasks) {
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the tasks change the block.
  const Block dense = block;
  const std::vector<SublayerRange> ranges = block.sublayer_ranges();
  const std::vector<StageSpec> stages = spec().stages();
  double work = 0;
  for (const Batch& batch : activations) {
    for (const int64_t length : batch.lengths()) work += cost::reference_pass(spec(), length);
  }
  for (const SublayerRange& sublayers : ranges) {
    const std::vector<StageTasks> levels = levels_of(spec(), sublayers, tasks);
    const double work_of_pass = work / static_cast<double>(ranges.size() * (levels.size() + 1));
    const auto last = static_cast<size_t>(sublayers.stages.end - 1);
    const bool corrects_residual =
        sublayers.ends_in_addition && tasks.contains(last) && tasks.at(last)->uses_reference();
    for (const StageTasks& level : levels) {
      ReferenceRun run{*this,     backend_, {block, activations}, {dense, reference},
                       sublayers, stages};
      if (corrects_residual && level.contains(last)) run.output_stage = last;
      solve_stages(job_, {backend_, stages, job_.experts_see_all_tokens, run, run.output_stage},
                   level);
      job_.log.advance(work_of_pass);
    }
    // Unless compare_outputs has advanced the reference activations, a pass of their own does.
    if (!corrects_residual) pass(dense, reference, true, nullptr, nullptr, &sublayers);
    std::vector<int64_t> counts;
    const Block::Hook counter{.on_routing = expert_counter(counts)};
    pass(block, activations, true, nullptr, &counter, &sublayers);
    report_experts(counts);
    job_.log.advance(work_of_pass);
  }
}

}  // namespace burnish
