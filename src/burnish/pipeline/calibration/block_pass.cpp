#include "pipeline/calibration/block_pass.h"

#include "model/cost.h"

namespace burnish {
namespace {

// The layers of unfinished blocks are still empty, so their flaws are ignored.
Model open_unfinished(Job& job, const Model& source, const Plan& plan) {
  std::vector<Flaw> ignored;
  const Checkpoint output(job.journal.folder_of(job.journal.state().steps), plan.config);
  return {std::make_shared<StoredWeights>(output, Flaws(ignored)), source.spec()};
}

}  // namespace

BlockWorkload::BlockWorkload(const Model& model, int64_t index, const std::vector<int64_t>& lengths,
                             WorkSizes sizes)
    : model(model), index(index), spec(model.spec().blocks[index]), lengths(lengths), sizes(sizes) {
  for (const StageSpec& stage : spec.stages()) stages.push_back(stage.linears);
}

double BlockWorkload::for_samples(SequentialCalibrator::PassCost cost) const {
  return sum_over(lengths, [&](int64_t length) { return cost(spec, length); });
}

Activations PassList::run(SequentialCalibrator& calibrator, std::span<const Sample> samples,
                          const Plan* output, const TensorSink& sink) const {
  Activations activations;
  Activations reference;
  std::vector<Activations*> used;  // The resume state stores them in this order.
  if (uses(BlockPass::kCompressed)) used.push_back(&activations);
  if (uses(BlockPass::kReference)) used.push_back(&reference);
  Job& job = calibrator.job();
  const Model& model = calibrator.model();
  const TensorSink discard = [](const std::string& /*name*/, int64_t /*offset*/,
                                const Tensor& /*part*/) {};
  std::optional<Model> finished;
  calibrator.traverse(samples, traversal, used, [&](Block& block, bool replays) {
    if (replays && output != nullptr && !finished) finished = open_unfinished(job, model, *output);
    BlockState state{
        job, model, calibrator, block, activations, reference, replays ? discard : sink, finished};
    for (const BlockPass& pass : passes) (replays && pass.replay ? pass.replay : pass.run)(state);
  });
  return activations;
}

double PassList::cost(const Model& model, const std::vector<int64_t>& lengths) const {
  double total = 0;
  for (int64_t index = 0; index < model.block_count(); ++index) {
    const BlockWorkload work(model, index, lengths);
    for (const BlockPass& pass : passes) total += pass.cost ? pass.cost(work) : 0;
  }
  return total;
}

PassMemory PassList::memory(const BlockWorkload& work, PassMemory floor) const {
  for (const BlockPass& pass : passes) {
    const PassMemory own = pass.memory ? pass.memory(work) : PassMemory();
    for (const auto member : {&PassMemory::weights, &PassMemory::statistics, &PassMemory::results,
                              &PassMemory::batch, &PassMemory::stage})
      floor.*member = std::max(floor.*member, own.*member);
  }
  return floor;
}

int64_t PassList::cached_bytes(const Model& model, const std::vector<int64_t>& lengths) const {
  const bool both = uses(BlockPass::kCompressed) && uses(BlockPass::kReference);
  return memory::hidden(model.spec(), lengths, both ? 2 : 1);
}

bool PassList::uses(BlockPass::Inputs inputs) const {
  return std::ranges::any_of(passes,
                             [&](const BlockPass& pass) { return (pass.uses & inputs) != 0; });
}

bool needs_output(const SequentialCalibrator& calibrator, int64_t end) {
  return calibrator.index() + 1 < end || calibrator.model().spec().in_tower(calibrator.index());
}

BlockPass forward_pass(BlockPass::Inputs which, int64_t end) {
  const auto run = [=](BlockState& state) {
    if (!needs_output(state.calibrator, end)) return;
    Activations& input = which == BlockPass::kReference ? state.reference : state.activations;
    state.calibrator.pass(state.block, input, true, cost::forward);
  };
  const auto cost = [=](const BlockWorkload& work) {
    return work.index + 1 < end ? work.for_samples(cost::forward) : 0;
  };
  return {which, run, cost};
}

void replay_solves(BlockState& state, bool uses_reference,
                   const std::function<bool(const std::string& layer)>& is_written) {
  SequentialCalibrator& calibrator = state.calibrator;
  if (uses_reference) calibrator.pass(state.block, state.reference, true, nullptr);
  Block finished = state.finished->load_block(state.job.backend, calibrator.index());
  auto written = finished.stages().begin();
  for (Stage& stage : state.block.stages()) {
    if (stage.norm) *stage.norm = *written->norm;
    auto next = written++->linears.begin();
    for (Linear& linear : stage.linears) {
      if (is_written(linear.name)) linear.weight = next->weight;
      linear.bias = next++->bias;
    }
  }
  if (uses_reference) calibrator.pass(state.block, state.activations, true, nullptr);
}

BlockPass precision_pass(std::function<int(const BlockSpec& block)> bits_of) {
  return {.uses = BlockPass::kCompressed, .run = [bits_of = std::move(bits_of)](BlockState& state) {
            state.calibrator.choose_precision(state.block, state.activations,
                                              bits_of(state.calibrator.spec()));
          }};
}

}  // namespace burnish
