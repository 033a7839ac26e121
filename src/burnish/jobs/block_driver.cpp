#include "jobs/block_driver.h"

#include <cmath>

#include "base/error.h"
#include "jobs/cost.h"

namespace burnish {
namespace {

// A plan takes all of a stage's layers or none.
bool is_quantized(const Plan& plan, const std::vector<LinearSpec>& stage) {
  return plan.layers.contains(stage[0].name);
}

double stage_cost(const Plan& plan, const std::vector<LinearSpec>& stage) {
  if (!is_quantized(plan, stage)) return 0;
  return cost::reading(stage) + (plan.algorithm->needs_data ? cost::solving(stage) : 0);
}

class BlockRun {
 public:
  BlockRun(Job& job, const Model& model, const Plan& plan, int64_t index)
      : job_(job),
        model_(model),
        plan_(plan),
        index_(index),
        spec_(model.spec().blocks[index]),
        stages_(spec_.stages()),
        block_(model.load_block(job.backend, index)),
        hessians_(stages_.size()) {}

  void observe(const std::vector<Batch>& batches) {
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      if (is_quantized(plan_, stages_[stage])) {
        hessians_[stage].emplace(job_.backend, stages_[stage][0].inputs);
      }
    }
    for (const Batch& batch : batches) {
      block_.observe(job_.backend, batch, [&](size_t stage, const Tensor& input) {
        if (hessians_[stage]) hessians_[stage]->add(job_.backend, input);
      });
      advance(batch, cost::observing);
    }
  }

  SquaredError quantize(CheckpointWriter& writer) {
    SquaredError error;
    for (size_t stage = 0; stage < stages_.size(); ++stage) {
      if (!is_quantized(plan_, stages_[stage])) continue;
      const std::vector<QuantizedWeight> results = solve(stage);
      for (size_t i = 0; i < results.size(); ++i) {
        error += replace(block_.stages()[stage].linears[i], results[i], writer);
      }
      job_.log.advance(stage_cost(plan_, stages_[stage]));
    }
    return error;
  }

  void propagate(std::vector<Batch>& batches) {
    for (Batch& batch : batches) {
      block_.forward(job_.backend, batch);
      model_.check_output(job_.backend, batch, index_);
      advance(batch, cost::forward);
    }
  }

 private:
  std::vector<QuantizedWeight> solve(size_t stage) {
    const std::optional<Hessian> hessian = std::exchange(hessians_[stage], std::nullopt);
    const std::string& name = stages_[stage][0].name;
    if (hessian && !hessian->finite(job_.backend)) {
      throw InputError(
          "{}: the inputs of {} overflow float32. The weights before it are out of "
          "range.",
          model_.checkpoint().folder().string(), name);
    }
    StageProblem problem{.name = name,
                         .scheme = plan_.layers.at(name).scheme,
                         .hessian = hessian ? &*hessian : nullptr};
    for (const Linear& linear : block_.stages()[stage].linears) {
      problem.weights.push_back(std::get<Tensor>(linear.weight));
    }
    return plan_.algorithm->quantize(job_.backend, problem, job_.log);
  }

  // The block goes on with the very bytes that were written.
  SquaredError replace(Linear& linear, const QuantizedWeight& result, CheckpointWriter& writer) {
    const PackedWeight packed = ops::pack(job_.backend, result);
    const QuantizedLayer& layer = plan_.layers.at(linear.name);
    const Format& format = *plan_.encoding.format;
    const std::vector<TensorInfo> layout = format.layout(layer, packed.placements.scales.dtype());
    const std::vector<Tensor> tensors = format.store(job_.backend, layer, packed);
    for (size_t i = 0; i < layout.size(); ++i) writer.append(layout[i].name, tensors[i]);

    const SquaredError error = job_.backend.squared_error(linear.weight, packed);
    if (!std::isfinite(error.error + error.norm)) {
      throw InputError("{} holds values too large to quantize. Check the model, or --ignore it.",
                       model_.checkpoint().place_of(model_.parameters().weight_name(linear.name)));
    }
    job_.log.detail("{}: weight error {:.2f}%", linear.name, 100 * error.relative());
    linear.weight = packed;
    return error;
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
  std::vector<std::vector<LinearSpec>> stages_;
  Block block_;
  std::vector<std::optional<Hessian>> hessians_;  // For each stage.
};

}  // namespace

SquaredError quantize_blocks(Job& job, const Model& model, const Plan& plan,
                             std::span<const TokenRow> calibration, CheckpointWriter& writer) {
  BURNISH_ASSERT(plan.algorithm->needs_data == !calibration.empty());
  std::vector<Batch> batches = model.embed_rows(job.backend, calibration);
  SquaredError error;
  for (int64_t index = 0; index < model.block_count(); ++index) {
    job.log.begin(fmt::format("block {} of {}", index + 1, model.block_count()));
    BlockRun run(job, model, plan, index);
    if (plan.algorithm->needs_data) run.observe(batches);
    error += run.quantize(writer);
    if (index + 1 < model.block_count()) run.propagate(batches);
  }
  return error;
}

double quantizing_cost(const Model& model, const Plan& plan, const std::vector<int64_t>& lengths) {
  double total = 0;
  for (const BlockSpec& block : model.spec().blocks) {
    const bool last = &block == &model.spec().blocks.back();
    for (const auto& stage : block.stages()) total += stage_cost(plan, stage);
    for (const int64_t length : lengths) {
      total += cost::observing(block, length) + (last ? 0 : cost::forward(block, length));
    }
  }
  return total;
}

}  // namespace burnish
