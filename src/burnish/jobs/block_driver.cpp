#include "jobs/block_driver.h"

#include "base/error.h"
#include "jobs/cost.h"
#include "jobs/stream_driver.h"

namespace burnish {
namespace {

using LayerSet = std::vector<Plan::Layer>;

// The plan's sets are a block's stages. Null for one that stays dense.
class SetIndex {
 public:
  explicit SetIndex(const Plan& plan) {
    for (const LayerSet& set : plan.sets) sets_[set[0].name] = &set;
  }

  [[nodiscard]] const LayerSet* find(const std::vector<LinearSpec>& stage) const {
    const auto found = sets_.find(stage[0].name);
    return found == sets_.end() ? nullptr : found->second;
  }

 private:
  std::map<std::string, const LayerSet*> sets_;
};

double stage_cost(const Plan& plan, const std::vector<LinearSpec>& stage) {
  return cost::reading(stage) + (plan.algorithm->needs_data ? cost::solving(stage) : 0);
}

class BlockRun {
 public:
  BlockRun(Job& job, const Model& model, const Plan& plan, const SetIndex& sets, int64_t index)
      : job_(job),
        model_(model),
        plan_(plan),
        index_(index),
        spec_(model.spec().blocks[index]),
        block_(model.load_block(job.backend, index)) {
    for (const std::vector<LinearSpec>& stage : spec_.stages()) {
      StageState& state = stages_.emplace_back(StageState{stage, sets.find(stage)});
      if (state.layers != nullptr && plan.algorithm->needs_data) {
        state.hessian.emplace(job.backend, stage[0].inputs);
      }
    }
    // A source that is quantized itself is calibrated as the dense model that it decodes to.
    const Parameters& parameters = model.parameters();
    for (Stage& stage : block_.stages()) {
      for (Linear& linear : stage.linears) {
        const DType dtype = parameters.weights().find(parameters.weight_name(linear.name))->dtype;
        linear.weight = ops::to_dense(job.backend, linear.weight, dtype);
        linear.inputs.reset();
      }
    }
  }

  void observe(const std::vector<Batch>& batches) {
    for (const Batch& batch : batches) {
      block_.observe(job_.backend, batch, observer());
      advance(batch, cost::observing);
    }
  }

  // `observing` does that on the way.
  void propagate(std::vector<Batch>& batches, bool observing) {
    for (Batch& batch : batches) {
      block_.forward(job_.backend, batch, observing ? observer() : nullptr);
      model_.check_output(job_.backend, batch, index_);
      advance(batch, cost::forward);
    }
  }

  Difference quantize(const TensorSink& sink) {
    Difference error;
    for (size_t i = 0; i < stages_.size(); ++i) {
      StageState& state = stages_[i];
      if (state.layers == nullptr) continue;
      std::vector<Linear>& linears = block_.stages()[i].linears;
      const std::vector<QuantizedWeight> results = solve(state, linears);
      for (size_t k = 0; k < results.size(); ++k) {
        const Plan::Layer& layer = (*state.layers)[k];
        store_input_scale(layer, state.inputs, sink);
        // The block goes on with the very bytes that were written.
        const Weight written = store_slab(job_.backend, layer.target, 0, results[k], sink);
        const Difference own = job_.backend.difference(linears[k].weight, written);
        report_layer(job_.log, model_.parameters().weights(), layer, own);
        error += own;
        linears[k].weight = written;
      }
      job_.log.advance(stage_cost(plan_, state.spec));
    }
    return error;
  }

 private:
  struct StageState {
    std::vector<LinearSpec> spec;
    const LayerSet* layers;
    std::optional<Hessian> hessian;
    Range inputs;
  };

  Block::Observer observer() {
    return [this](size_t stage, const Tensor& input) {
      StageState& state = stages_[stage];
      if (state.hessian) state.hessian->add(job_.backend, input);
      if (state.layers != nullptr && state.layers->front().target.encoding.has_input_scale()) {
        state.inputs += job_.backend.range(input);
      }
    };
  }

  [[noreturn]] void reject_inputs(const std::string& name, std::string_view type) const {
    throw InputError("{}: the inputs of {} overflow {}. The weights before it are out of range.",
                     model_.checkpoint().place(), name, type);
  }

  std::vector<QuantizedWeight> solve(StageState& state, const std::vector<Linear>& linears) {
    const std::optional<Hessian> hessian = std::exchange(state.hessian, std::nullopt);
    const Plan::Layer& first = state.layers->front();
    if (hessian && !hessian->finite(job_.backend)) reject_inputs(first.name, "float32");
    StageProblem problem{.name = first.name,
                         .scheme = first.target.scheme(),
                         .hessian = hessian ? &*hessian : nullptr};
    for (const Linear& linear : linears) problem.weights.push_back(std::get<Tensor>(linear.weight));
    if (problem.scheme.spans_rows()) {
      for (const Tensor& weight : problem.weights)
        problem.ranges.push_back(job_.backend.range(weight));
      problem.ranges =
          share_ranges(problem.ranges, problem.scheme, first.name, first.target.dtype, job_.log);
    }
    return plan_.algorithm->quantize(job_.backend, problem, job_.log);
  }

  void store_input_scale(const Plan::Layer& layer, Range seen, const TensorSink& sink) const {
    const QuantizedLayer& target = layer.target;
    if (!target.encoding.has_input_scale()) return;
    if (!std::isfinite(round_to(target.dtype, seen.magnitude()))) {
      reject_inputs(layer.name, name_of(target.dtype));
    }
    if (seen.magnitude() == 0) {
      throw InputError(
          "{}: every calibration input was zero, so it has no input scale. Use other data, or "
          "--ignore it.",
          layer.name);
    }
    store_inputs(target, InputQuantizer::calibrated(*target.encoding.inputs, seen, target.dtype),
                 sink);
  }

  void advance(const Batch& batch, double (*cost)(const BlockSpec&, int64_t)) {
    for (const Segment& segment : batch.segments) {
      job_.log.advance(cost(spec_, std::ssize(segment.ids)));
    }
  }

  Job& job_;
  const Model& model_;
  const Plan& plan_;
  int64_t index_;
  const BlockSpec& spec_;
  Block block_;
  std::vector<StageState> stages_;
};

}  // namespace

Difference quantize_blocks(Job& job, const Model& model, const Plan& plan,
                           std::span<const TokenRow> calibration, const TensorSink& sink) {
  BURNISH_ASSERT(plan.calibrates && !calibration.empty());
  const SetIndex sets(plan);
  const bool solves = plan.algorithm->needs_data;
  std::vector<Batch> batches = model.embed_rows(job.backend, calibration);
  Difference error;
  for (int64_t index = 0; index < model.block_count(); ++index) {
    job.log.begin(fmt::format("block {} of {}", index + 1, model.block_count()));
    BlockRun run(job, model, plan, sets, index);
    if (solves) {
      run.observe(batches);
    } else {
      run.propagate(batches, /*observing=*/true);
    }
    error += run.quantize(sink);
    if (solves && index + 1 < model.block_count()) run.propagate(batches, /*observing=*/false);
  }
  return error;
}

double quantizing_cost(const Model& model, const Plan& plan, const std::vector<int64_t>& lengths) {
  const SetIndex sets(plan);
  const bool solves = plan.algorithm->needs_data;
  double total = 0;
  for (const BlockSpec& block : model.spec().blocks) {
    const bool last = &block == &model.spec().blocks.back();
    for (const auto& stage : block.stages()) {
      if (sets.find(stage) != nullptr) total += stage_cost(plan, stage);
    }
    for (const int64_t length : lengths) {
      if (solves) total += cost::observing(block, length);
      if (!solves || !last) total += cost::forward(block, length);
    }
  }
  return total;
}

}  // namespace burnish
