#include "pipeline/quantization/block_quantizer.h"

#include <deque>

#include "base/error.h"
#include "model/cost.h"
#include "tensor/buffer_pool.h"

namespace burnish {
namespace {

// Measures the ranges of one attention's queries, keys and values, and writes their scales.
class AttentionScales {
 public:
  AttentionScales(const BlockState& state, const QuantizationPlan& plan, size_t stage)
      : model_(state.model),
        plan_(plan),
        spec_(state.calibrator.spec().stages()[stage]),
        hooks_(*state.block.stages()[stage].hooks) {
    const AttentionScheme& scheme = *plan_.attention;
    for (const HeadKind kind : {kQueries, kKeys, kValues}) {
      if (!scheme.covers(kind)) continue;
      const GroupShape group = scheme.group_shape(spec_.qkv->shape);
      stats_.try_emplace(kind, *plan_.attention_observer, scheme.grid, group);
      hooks_[kind].watch = [&state, &stats = stats_.at(kind)](const Tensor& heads) {
        observe_sequences(state.job.backend, state.calibrator.batch().lengths(), heads, stats);
      };
    }
  }

  // Also stops measuring.
  void write(Backend& backend, Ranks& ranks, const TensorSink& sink) {
    for (auto& [kind, stats] : stats_) {
      hooks_[kind].watch = nullptr;
      stats.merge(ranks);
      if (!ranks.is_first()) continue;
      const std::vector<TensorInfo> tensors = attention_layout(model_, spec_, plan_, kind);
      const Tensor ranges = ops::to_dense(backend, stats.ranges(), tensors[0].dtype);
      if (backend.find_non_finite(ranges)) {
        throw InputError("{}: what `{}` has to cover overflows {}. The weights are out of range.",
                         model_.checkpoint().place(), tensors[0].name, name_of(tensors[0].dtype));
      }
      const QuantParams params =
          ops::params_from_ranges(backend, ranges, plan_.attention->grid, {});
      sink(tensors[0].name, 0, params.scales);
      if (tensors.size() > 1) sink(tensors[1].name, 0, params.zero_points);
    }
  }

 private:
  const Model& model_;
  const QuantizationPlan& plan_;
  StageSpec spec_;
  QkvHooks& hooks_;
  std::map<HeadKind, RangeStats> stats_;
};

using Layers = std::vector<LinearSpec>;

// The bytes per weight in the source.
int64_t stored_size(const BlockWorkload& work) {
  return size_of(work.model.parameters().weight_type(work.spec.linears().back().name));
}

// Small weights are on the heap, which keeps their memory after they have been widened to float32.
int64_t bytes_on_heap(const BlockWorkload& work) {
  const int64_t size = stored_size(work);
  int64_t total = 0;
  for (const LinearSpec& linear : work.spec.linears()) {
    const int64_t bytes = size * weight_count({linear});
    if (bytes < BufferPool::kPooledBytes) total += bytes;
  }
  return total;
}

// The number of weights in the largest stage.
int64_t largest_stage(const BlockWorkload& work) { return max_over(work.stages, weight_count); }

int64_t hessian_bytes(const Layers& stage) {
  return memory::kFloat * stage[0].inputs * stage[0].inputs;
}

PassMemory editing_memory(const BlockWorkload& work) {
  return {.weights = memory::kFloat * work.weights() + bytes_on_heap(work),
          .stage = memory::kFloat * largest_stage(work)};
}

// AWQ keeps a quantized copy of a fold's layers for each candidate that it runs through attention
// or the MLP. Any other fold into a norm is allowed one copy.
PassMemory awq_memory(const BlockWorkload& work) {
  const int64_t size = stored_size(work);
  const std::vector<StageSpec> stages = work.spec.stages();
  PassMemory bytes = editing_memory(work);
  for (const Fold& fold : work.spec.folds()) {
    const int64_t copies = fold.feeds_output_stage ? SmoothingCandidate::kMaxCount : 1;
    if (fold.outputs) continue;  // The source is a linear layer.
    for (const size_t stage : fold.stages)
      bytes.weights += copies * size * weight_count(stages[stage].linears);
  }
  bytes.statistics = memory::kFloat * hessian_floats(work.spec);
  // A candidate is scored with the scaled weights and their error in float32, and a rounded copy.
  bytes.stage = max_over(work.stages, [&](const Layers& stage) {
    return hessian_bytes(stage) + (2 * memory::kFloat + size) * weight_count(stage);
  });
  return bytes;
}

// Rounding a stage takes at most two bytes for each weight: its code, and its packed code.
PassMemory rounding_memory(const BlockWorkload& work) {
  return {.weights = stored_size(work) * work.weights(),
          .batch = work.batch_bytes(),
          .stage = 2 * largest_stage(work)};
}

// Packed weights, of at most one byte each, are kept beside the dense ones until the last expert
// has been solved.
PassMemory solving_memory(const BlockWorkload& work) {
  PassMemory bytes = rounding_memory(work);
  bytes.statistics =
      memory::kFloat * hessian_floats(work.spec) + memory::queued_sweeps(work.sizes, work.spec);
  bytes.results = work.spec.has_experts() ? work.weights() : 0;
  bytes.stage = std::max(bytes.stage, max_over(work.stages, [&](const Layers& stage) {
                           return hessian_bytes(stage) + memory::sweep(work.sizes, stage);
                         }));
  return bytes;
}

// Each Hessian has an error correlation of its size, and a dense batch runs beside each batch.
// A solve also holds three float32 matrices of its stage's size, to correct the target weights.
PassMemory reference_memory(const BlockWorkload& work) {
  PassMemory bytes = solving_memory(work);
  bytes.statistics += memory::kFloat * hessian_floats(work.spec);
  bytes.results = work.weights();
  bytes.batch *= 2;
  bytes.stage = max_over(work.stages, [&](const Layers& stage) {
    return hessian_bytes(stage) + memory::sweep(work.sizes, stage) +
           3 * memory::kFloat * weight_count(stage);
  });
  return bytes;
}

// Each weight has a float32 copy, a rounding offset, a rounded value and a gradient.
PassMemory auto_round_memory(const BlockWorkload& work) {
  return {
      .weights = stored_size(work) * work.weights() + bytes_on_heap(work),
      .results = 4 * memory::kFloat * work.weights() + solving_memory(work).results,
      .batch = 2 * work.batch_bytes() + memory::taped_experts(work.sizes, work.spec, work.lengths)};
}

}  // namespace

BlockQuantizer::BlockQuantizer(const QuantizationPlan& plan, const DecoderSpec& spec, uint64_t seed)
    : plan_(plan) {
  using enum BlockPass::Inputs;
  // The activations that the quantization pass reads.
  BlockPass::Inputs input = plan.attention_observer ? kCompressed : kNoData;
  for (const Plan::Set& set : plan.sets) {
    if (set.streamed) continue;
    for (const Plan::Layer& layer : set.layers) sets_[layer.name] = &set;
    if (set.needs_data()) input = kCompressed;
  }
  const bool uses_reference = plan.any_algorithm(&Algorithm::uses_reference);
  if (uses_reference) input = kBoth;
  // Whether some method solves for its weights, as GPTQ does, and does not only round them.
  const bool solves = plan.any_method(&Method::fits_outputs);
  head_ = set_of(spec.head.name);
  passes_.traversal = {.activity = "block",
                       .visits_tower = plan.calibrates_tower,
                       .reaches_head = head_ != nullptr,
                       .transforms = plan.transforms_at(spec.embedding, Location::kWeightOutput)};

  std::vector<BlockPass>& passes = passes_.passes;
  for (const QuantizationPlan::Edit& edit : plan.edits) {
    const auto* smoothing = std::get_if<SmoothingEdit>(&edit);
    if (smoothing == nullptr) {
      passes.push_back(rotation_pass(std::get<RotationEdit>(edit)));
    } else if (input == kCompressed && !solves) {
      // Without a solver, hidden states are propagated with unquantized weights. They equal the
      // dense model's, so smoothing needs no reference activations.
      passes.push_back(smoothing_pass(*smoothing, kCompressed, /*propagates=*/false));
    } else {
      const bool advances_reference = !uses_reference && smoothing == plan.last_smoothing();
      passes.push_back(smoothing_pass(*smoothing, kReference, advances_reference));
    }
  }
  if (!plan.edits.empty()) passes.push_back(write_edits_pass());

  if (uses_reference)
    passes.push_back(precision_pass([this](const BlockSpec& block) { return most_bits(block); }));
  passes.push_back(quantization_pass(input, solves));
  if (uses_reference) return;  // That pass has also computed the block's output.
  if (plan.any_method([](const Method& method) { return method.auto_round.has_value(); })) {
    // AutoRound's targets are the dense block's output, which smoothing would have computed.
    if (plan.last_smoothing() == nullptr) passes.insert(passes.end() - 1, forward_pass(kReference));
    passes.push_back(auto_round_pass(seed));
  }
  // The last block's output is needed only if the head is quantized.
  const int64_t readers = std::ssize(spec.blocks) + (head_ != nullptr ? 1 : 0);
  if (solves) passes.push_back(forward_pass(kCompressed, readers));
}

void BlockQuantizer::run(Job& job, const Model& model, std::span<const Sample> samples,
                         const TensorSink& sink, FisherMatrices* fishers) {
  BURNISH_ASSERT(plan_.calibrates() != samples.empty());
  fishers_ = fishers;
  SequentialCalibrator calibrator(job, model, plan_.any_algorithm(&Algorithm::uses_reference));
  const Activations output = passes_.run(calibrator, samples, &plan_, sink);
  if (head_ != nullptr) quantize_head(calibrator, output, sink);
}

double BlockQuantizer::cost(const Model& model, const std::vector<int64_t>& lengths) const {
  return passes_.cost(model, lengths) +
         (head_ != nullptr ? SetQuantizer::quantizing_cost(*head_) : 0);
}

// Every block is sized, since a dense block can need more than a larger block of experts.
memory::MemoryEstimate BlockQuantizer::memory(const Model& model,
                                              const std::vector<int64_t>& lengths,
                                              WorkSizes sizes) const {
  int64_t working = 0;
  for (int64_t index = 0; index < model.block_count(); ++index) {
    BlockWorkload work(model, index, lengths, sizes);
    working = std::max(working, passes_.memory(work).total());
    if (head_ == nullptr) continue;
    work.stages = {{model.spec().head}};
    working = std::max(
        working, stored_size(work) * weight_count(work.stages[0]) + passes_.memory(work).stage);
  }
  return {working, passes_.cached_bytes(model, lengths)};
}

const Plan::Set* BlockQuantizer::set_of(const std::string& layer) const {
  const auto found = sets_.find(layer);
  return found == sets_.end() ? nullptr : found->second;
}

const Plan::Set* BlockQuantizer::set_of(const std::vector<LinearSpec>& stage) const {
  for (const LinearSpec& linear : stage) {
    if (const Plan::Set* set = set_of(linear.name)) return set;
  }
  return nullptr;
}

SetFinder BlockQuantizer::set_finder() const {
  return [this](const std::string& layer) { return set_of(layer); };
}

int BlockQuantizer::most_bits(const BlockSpec& block) const {
  int bits = 0;
  for (const LinearSpec& linear : block.linears()) {
    if (const Plan::Set* set = set_of(linear.name))
      bits = std::max<int>(bits, set->encoding().weights.grid.bits);
  }
  return bits > 0 ? bits : 8;  // A block that stays dense runs as precisely as an 8-bit one.
}

bool BlockQuantizer::replays_dense_weights() const {
  return plan_.any_method(&Method::fits_outputs) &&
         plan_.any_method(std::not_fn(&Method::fits_outputs));
}

BlockEditor& BlockQuantizer::editor(BlockState& state) {
  if (!editor_) editor_.emplace(state.job, state.model, state.calibrator.index(), state.block);
  return *editor_;
}

BlockPass BlockQuantizer::rotation_pass(const RotationEdit& edit) {
  const auto run = [this, &edit](BlockState& state) {
    const BlockSpec& spec = state.calibrator.spec();
    if (spec.is_projector()) return;
    if (!state.model.spec().in_tower(state.calibrator.index())) editor(state).rotate(edit);
    state.job.log.advance(cost::editing(spec));
  };
  const auto cost = [](const BlockWorkload& work) { return cost::editing(work.spec); };
  return {BlockPass::kNoData, run, cost, editing_memory};
}

BlockPass BlockQuantizer::smoothing_pass(const SmoothingEdit& edit, BlockPass::Inputs input,
                                         bool propagates) {
  const auto run = [this, &edit, input, propagates](BlockState& state) {
    const BlockSpec& spec = state.calibrator.spec();
    Activations& activations = input == BlockPass::kReference ? state.reference : state.activations;
    if (!spec.is_projector()) {
      editor(state).smooth(edit, set_finder(), state.calibrator, activations, propagates);
      state.job.log.advance(cost::editing(spec));
    } else if (propagates) {
      state.calibrator.pass(state.block, activations, true, cost::forward);
    }
  };
  const auto cost = [&edit](const BlockWorkload& work) {
    double total = cost::editing(work.spec);
    const std::vector<StageSpec> stages = work.spec.stages();
    for (const Fold& fold : edit.folds[work.index])
      total += FoldSearch::smoothing_cost(edit, fold, stages);
    if (edit.smoother->uses_sample_subset) return total;
    if (!edit.smoother->simulates_quantization) return total + work.for_samples(cost::forward);
    return total + work.for_samples(cost::hessian_pass) + work.for_samples(AwqSearch::cost);
  };
  if (!edit.smoother->simulates_quantization) return {input, run, cost, editing_memory};
  BlockPass pass{input, run, cost, awq_memory};
  // A replay skips the search, unless a later pass needs the dense smoothed block.
  if (propagates && !replays_dense_weights()) {
    pass.replay = [](BlockState& state) {
      // The search ran the block with a hook, which selects a higher precision. A hook that does
      // nothing makes the replay give the same bits.
      const Block::Hook idle;
      const bool searched = !state.calibrator.spec().is_projector();
      state.calibrator.pass(state.block, state.reference, true, nullptr,
                            searched ? &idle : nullptr);
    };
  }
  return pass;
}

BlockPass BlockQuantizer::write_edits_pass() {
  return {.run = [this](BlockState& state) {
    if (!state.calibrator.spec().is_projector()) editor(state).finish(set_finder(), state.sink);
    editor_.reset();
  }};
}

StageTasks BlockQuantizer::start_quantizers(BlockState& state) {
  const LayerOutput output{state.sink, state.job.journal.state().rounding_errors};
  StageTasks tasks;
  for (const auto& [i, linears] : linears_by_stage(state.block, sets_)) {
    const Plan::Set* set = set_of(linears.back()->name);
    SetQuantizer& quantizer =
        quantizers_
            .try_emplace(i, state.job, state.model.parameters().weights(), *set, linears, output)
            .first->second;
    tasks[i] = &quantizer;
    if (!quantizer.algorithm().needs_fisher()) continue;
    const auto take = [this](const Linear* linear) { return fishers_->take(linear->name); };
    quantizer.set_fishers(map_to_vector(linears, take));
  }
  return tasks;
}

// If the pass `solves`, a later pass propagates through the new weights, so this one can stop at
// the last layer's input.
BlockPass BlockQuantizer::quantization_pass(BlockPass::Inputs input, bool solves) {
  const bool uses_reference = input == BlockPass::kBoth;
  const SequentialCalibrator::PassCost sample_cost =
      uses_reference ? cost::reference_pass : (solves ? cost::hessian_pass : cost::forward);
  const auto run = [=, this](BlockState& state) {
    auto& [job, model, calibrator, block, activations, reference, sink, finished] = state;
    std::deque<AttentionScales> attentions;
    for (size_t i = 0; i < block.stages().size() && plan_.attention_observer; ++i) {
      if (block.stages()[i].hooks) attentions.emplace_back(state, plan_, i);
    }
    const StageTasks tasks = start_quantizers(state);
    if (uses_reference) {
      calibrator.run_with_reference(block, activations, reference, tasks);
    } else {
      calibrator.run(block, activations, !solves, sample_cost, tasks);
    }
    for (AttentionScales& attention : attentions) attention.write(job.backend, job.ranks, sink);
    // AutoRound's pass still needs the quantizers of its sets. The others are finished.
    std::erase_if(quantizers_,
                  [](const auto& entry) { return !entry.second.set().method->auto_round; });
  };
  const auto cost = [=, this](const BlockWorkload& work) {
    double total = input != BlockPass::kNoData ? work.for_samples(sample_cost) : 0;
    for (const Layers& stage : work.stages) {
      if (const Plan::Set* set = set_of(stage)) total += SetQuantizer::quantizing_cost(*set);
    }
    return total;
  };
  // A replay reads a solved layer from the output, and any layer if it has skipped AWQ's search.
  const auto replays_from_output = [this](const std::string& layer) {
    const Plan::Set* set = set_of(layer);
    return set != nullptr ? set->method->fits_outputs() : !replays_dense_weights();
  };
  const auto replay = [=](BlockState& state) {
    if (solves) return replay_solves(state, uses_reference, replays_from_output);
    if (input != BlockPass::kNoData) run(state);
  };
  return {input, run, cost,
          uses_reference ? reference_memory : (solves ? solving_memory : rounding_memory), replay};
}

// The quantization pass has left the quantizers of the sets that AutoRound tunes.
BlockPass BlockQuantizer::auto_round_pass(uint64_t seed) {
  const auto run = [this, seed](BlockState& state) {
    if (quantizers_.empty()) return;
    Job& job = state.job;
    const int64_t index = state.calibrator.index();
    std::vector<TunedLayer> layers;
    for (auto& [stage, quantizer] : quantizers_) {
      for (TunedLayer& layer : quantizer.tuned_layers()) layers.push_back(std::move(layer));
    }
    const auto advance = [&](const Batch& batch) {
      for (const Segment& segment : batch.segments)
        job.log.advance(cost::forward_backward(state.calibrator.spec(), std::ssize(segment.ids)));
    };
    const TunedBlock tuned = learn_rounding(
        job.backend.with_compute_type(ComputeType::kAny16Bit), job.ranks, state.block, layers,
        state.activations, state.reference, *quantizers_.begin()->second.set().method->auto_round,
        seed + index, advance);
    if (!tuned.improved)
      job.log.warn(
          "AutoRound did no better than rounding to nearest in block {}, so that is used. Raise "
          "`iters`.",
          index);
    std::span<const QuantizedWeight> left = tuned.weights;
    for (auto& [stage, quantizer] : quantizers_) {
      const size_t count = quantizer.set().layers.size();
      quantizer.adopt(std::exchange(left, left.subspan(count)).first(count));
    }
    quantizers_.clear();
  };
  const auto cost = [this](const BlockWorkload& work) {
    for (const Layers& stage : work.stages) {
      const Plan::Set* set = set_of(stage);
      if (set == nullptr || !set->method->auto_round) continue;
      const AutoRoundOptions& options = *set->method->auto_round;
      const int64_t samples =
          options.steps * std::min(options.batch_size, std::ssize(work.lengths));
      return work.for_samples(cost::forward_backward) * static_cast<double>(samples) /
             static_cast<double>(work.lengths.size());
    }
    return 0.0;
  };
  return {BlockPass::kBoth, run, cost, auto_round_memory};
}

void BlockQuantizer::quantize_head(SequentialCalibrator& calibrator, const Activations& input,
                                   const TensorSink& sink) const {
  Job& job = calibrator.job();
  job.log.begin("the head");
  Backend& backend = job.backend;
  const Model& model = calibrator.model();
  const StoredWeights& source = model.parameters().weights();
  const Slice& weight = head_->layers[0].source;
  FinalLayers final_layers = model.load_final_layers(backend);
  if (plan_.final_gain)
    final_layers.norm->gain = ops::to_float(backend, plan_.final_gain->read(backend, source, 0, 1));
  Linear head{model.spec().head.name, weight.read(backend, source, 0, weight.rows())};
  for (const Transform& transform : plan_.transforms_at(head.name, Location::kInput))
    head.before = transform;
  SetQuantizer quantizer(job, source, *head_, {&head}, {sink, job.journal.state().rounding_errors});
  calibrator.run_on_head(final_layers, input, quantizer);
}

}  // namespace burnish
