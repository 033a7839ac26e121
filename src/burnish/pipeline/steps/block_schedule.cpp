#include "pipeline/steps/block_schedule.h"

#include "model/cost.h"
#include "pipeline/calibration/stage_rounds.h"
#include "pipeline/steps/fold_search.h"
#include "pipeline/steps/set_quantizer.h"
#include "tensor/buffer_pool.h"

namespace burnish {
namespace {

using PassCost = SequentialCalibrator::PassCost;

std::vector<PassCost> smoothing_passes(const Plan::Smooth& edit) {
  if (edit.smoother->subsamples) return {};
  if (!edit.smoother->looks_ahead) return {cost::forward};
  return {cost::observing, AwqSearch::cost};
}

// Small weights are on the heap, which keeps their memory after they have been widened to float32.
int64_t bytes_on_heap(const BlockSpec& block, int64_t element_size) {
  int64_t total = 0;
  for (const LinearSpec& linear : block.linears()) {
    const int64_t bytes = element_size * weight_count({linear});
    if (bytes < BufferPool::kPooledBytes) total += bytes;
  }
  return total;
}

}  // namespace

BlockSchedule::BlockSchedule(const Model& model, const Plan& plan)
    : solves(plan.solves()),
      is_blockwise(plan.is_blockwise()),
      uses_reference(plan.has(&Algorithm::uses_reference)),
      watches(plan.attention_observer.has_value()),
      model_(model),
      plan_(plan) {
  for (const Plan::Set& set : plan.sets) {
    if (set.streamed) continue;
    for (const Plan::Layer& layer : set.layers) sets_[layer.name] = &set;
    watches = watches || set.needs_data();
  }
  for (const Plan::Edit& edit : plan.edits) {
    if (const auto* smooth = std::get_if<Plan::Smooth>(&edit)) last_smooth = smooth;
  }
}

const Plan::Set* BlockSchedule::set_of(const std::string& layer) const {
  const auto found = sets_.find(layer);
  return found == sets_.end() ? nullptr : found->second;
}

const Plan::Set* BlockSchedule::set_of(const std::vector<LinearSpec>& stage) const {
  for (const LinearSpec& linear : stage) {
    if (const Plan::Set* set = set_of(linear.name)) return set;
  }
  return nullptr;
}

PassCost BlockSchedule::watching_cost() const { return solves ? cost::observing : cost::forward; }

double BlockSchedule::cost(const std::vector<int64_t>& lengths) const {
  double total = head() != nullptr ? SetQuantizer::quantizing_cost(*head()) : 0;
  for (int64_t index = 0; index < model_.block_count(); ++index) {
    const BlockSpec& block = model_.spec().blocks[index];
    const std::vector<StageSpec> stages = block.stages();
    std::vector<PassCost> passes;
    for (const Plan::Edit& edit : plan_.edits) {
      total += cost::editing(block);
      const auto* smooth = std::get_if<Plan::Smooth>(&edit);
      if (smooth == nullptr) continue;
      for (const PassCost pass : smoothing_passes(*smooth)) passes.push_back(pass);
      for (const Fold& fold : smooth->folds[index])
        total += FoldSearch::smoothing_cost(*smooth, fold, stages);
    }
    if (uses_reference) passes.push_back(cost::reference_pass);
    if (passes_apart()) passes.push_back(cost::forward);
    if (watches && !uses_reference) passes.push_back(watching_cost());
    if (hands_on(index)) passes.push_back(cost::forward);
    for (const PassCost pass : passes) {
      for (const int64_t length : lengths) total += pass(block, length);
    }
    int64_t learned_rows = 0;
    for (const StageSpec& stage : stages) {
      const Plan::Set* set = set_of(stage.linears);
      if (set == nullptr) continue;
      total += SetQuantizer::quantizing_cost(*set);
      if (const TuningOptions& tuning = set->method->tuning; set->method->algorithm->is_blockwise())
        learned_rows = tuning.steps * std::min(tuning.batch_size, std::ssize(lengths));
    }
    for (const int64_t length : lengths)
      total += cost::learning(block, length) * static_cast<double>(learned_rows) /
               static_cast<double>(lengths.size());
  }
  return total;
}

// All but the hidden states.
int64_t BlockSchedule::working_memory(WorkSizes sizes, const BlockSpec& block,
                                      const std::vector<int64_t>& lengths) const {
  const DecoderSpec& spec = model_.spec();
  const int64_t stored = size_of(model_.parameters().weight_type(block.linears().back().name));
  const bool searches = last_smooth != nullptr && last_smooth->smoother->looks_ahead;
  const auto stage_bytes = [&](const std::vector<LinearSpec>& stage) {
    const int64_t square = memory::kFloat * stage[0].inputs * stage[0].inputs;
    const int64_t weights = weight_count(stage);
    return std::max({solves ? square + memory::sweep(sizes, stage) +
                                  (uses_reference ? 3 * memory::kFloat * weights : 0)
                            : 0,
                     searches ? square + (2 * memory::kFloat + stored) * weights : 0,
                     plan_.edits.empty() ? 2 * weights : memory::kFloat * weights});
  };
  int64_t held = (plan_.edits.empty() ? stored : memory::kFloat) * weight_count(block.linears());
  if (!plan_.edits.empty() || is_blockwise) held += bytes_on_heap(block, stored);
  const std::vector<StageSpec> stages = block.stages();
  for (const Fold& fold : searches ? block.folds() : std::vector<Fold>()) {
    for (const size_t stage : fold.stages)
      held += (fold.leads_half ? SmoothingCandidate::kMaxCount : (fold.outputs ? 0 : 1)) * stored *
              weight_count(stages[stage].linears);
  }
  if (solves || searches) held += memory::kFloat * hessian_floats(block);
  if (solves) held += memory::queued_sweeps(sizes, block);
  // The packed weights wait beside the dense ones until the last expert has been solved.
  if (uses_reference || (solves && block.experts)) held += weight_count(block.linears());
  if (uses_reference) held += memory::kFloat * hessian_floats(block);  // The drifts.
  if (is_blockwise) held += 4 * memory::kFloat * weight_count(block.linears());
  int64_t working =
      (is_blockwise || uses_reference ? 2 : 1) * memory::forward(sizes, block, lengths);
  if (is_blockwise) working += memory::taped_experts(sizes, block, lengths);
  for (const StageSpec& stage : stages) working = std::max(working, stage_bytes(stage.linears));
  const int64_t last =
      head() != nullptr ? stored * weight_count({spec.head}) + stage_bytes({spec.head}) : 0;
  return std::max(held + working, last);
}

memory::MemoryEstimate BlockSchedule::memory(WorkSizes sizes,
                                             const std::vector<int64_t>& lengths) const {
  // A dense block can need more than a block of experts that has more weights.
  int64_t working = 0;
  for (const BlockSpec& block : model_.spec().blocks)
    working = std::max(working, working_memory(sizes, block, lengths));
  return {working, memory::hidden(model_.spec(), lengths, streams())};
}

}  // namespace burnish
