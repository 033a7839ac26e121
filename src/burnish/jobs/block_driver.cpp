#include "jobs/block_driver.h"

#include "base/error.h"
#include "jobs/block_editor.h"
#include "jobs/block_walk.h"
#include "jobs/cost.h"
#include "jobs/memory.h"
#include "jobs/set_quantizer.h"

namespace burnish {
namespace {

// What a plan asks of each block.
class Schedule {
 public:
  Schedule(const Model& model, const Plan& plan)
      : solves(plan.solves()), learns(plan.learns()), model_(model) {
    watches = plan.attention_observer.has_value();
    for (const Plan::Set& set : plan.sets) {
      if (set.streamed) continue;
      for (const Plan::Layer& layer : set.layers) sets_[layer.name] = &set;
      watches = watches || set.needs_data();
    }
    for (const Plan::Edit& edit : plan.edits) {
      if (const auto* smooth = std::get_if<Plan::Smooth>(&edit)) last_smooth = smooth;
    }
  }

  [[nodiscard]] const Plan::Set* set_of(const std::string& layer) const {
    const auto found = sets_.find(layer);
    return found == sets_.end() ? nullptr : found->second;
  }
  [[nodiscard]] const Plan::Set* set_of(const std::vector<LinearSpec>& stage) const {
    for (const LinearSpec& linear : stage) {
      if (const Plan::Set* set = set_of(linear.name)) return set;
    }
    return nullptr;
  }
  [[nodiscard]] const Plan::Set* head() const { return set_of(model_.spec().head.name); }

  /// Whether anything reads a block's output.
  [[nodiscard]] bool continues(int64_t index) const {
    return index + 1 != model_.block_count() || head() != nullptr;
  }
  /// Whether the float model has hidden states to itself, for smoothing or as AutoRound's targets.
  [[nodiscard]] bool runs_apart() const {
    return learns || (last_smooth != nullptr && (solves || !watches));
  }
  [[nodiscard]] int64_t streams() const { return runs_apart() && watches ? 2 : 1; }

  bool solves;
  bool learns;
  bool watches;  // Whether quantizing needs data at all.
  const Plan::Smooth* last_smooth = nullptr;

 private:
  const Model& model_;
  std::map<std::string, const Plan::Set*> sets_;
};

using PassCost = BlockWalk::PassCost;

double learning_cost(const BlockSpec& block, int64_t length) {
  return 3 * cost::forward(block, length);
}

std::vector<PassCost> smoothing_passes(const Plan::Smooth& edit) {
  if (!edit.smoother->looks_ahead) return {cost::forward};
  return {cost::observing, cost::contest};
}

// All but the hidden states.
int64_t working_memory(WorkSizes sizes, const Model& model, const Plan& plan,
                       const std::vector<int64_t>& lengths) {
  const Schedule schedule(model, plan);
  const DecoderSpec& spec = model.spec();
  const BlockSpec& block = spec.largest_block();
  const int64_t stored = size_of(model.parameters().weight_type(block.linears().back().name));
  const bool searches =
      schedule.last_smooth != nullptr && schedule.last_smooth->smoother->looks_ahead;
  const auto stage_bytes = [&](const std::vector<LinearSpec>& stage) {
    const int64_t square = memory::kFloat * stage[0].inputs * stage[0].inputs;
    const int64_t weights = weight_count(stage);
    return std::max({schedule.solves ? square + memory::sweep(sizes, stage) : 0,
                     searches ? square + (2 * memory::kFloat + stored) * weights : 0,
                     plan.edits.empty() ? 2 * weights : memory::kFloat * weights});
  };
  int64_t held = (plan.edits.empty() ? stored : memory::kFloat) * weight_count(block.linears());
  const std::vector<StageSpec> stages = block.stages();
  for (const Fold& fold : searches ? block.folds() : std::vector<Fold>()) {
    for (const size_t stage : fold.stages)
      held += (fold.leads_half ? Proposal::kMaxCount : (fold.outputs ? 0 : 1)) * stored *
              weight_count(stages[stage].linears);
  }
  if (schedule.solves || searches) held += memory::kFloat * hessian_floats(block);
  if (schedule.learns) held += 4 * memory::kFloat * weight_count(block.linears());
  int64_t working = (schedule.learns ? 2 : 1) * memory::forward(sizes, block, lengths);
  for (const StageSpec& stage : stages) working = std::max(working, stage_bytes(stage.linears));
  const int64_t head = schedule.head() != nullptr
                           ? stored * weight_count({spec.head}) + stage_bytes({spec.head})
                           : 0;
  return std::max(held + working, head);
}

// Measures the ranges of queries, keys and values, and writes their scales.
class AttentionScales {
 public:
  AttentionScales(const Model& model, const Plan& plan, const BlockSpec& spec)
      : model_(model), plan_(plan), spec_(spec) {}

  void watch(Backend& backend, HeadPorts& ports, const BlockWalk& walk) {
    const AttentionScheme& scheme = *plan_.attention;
    for (const HeadKind kind : {kQueries, kKeys, kValues}) {
      if (!scheme.covers(kind)) continue;
      RangeStats& stats = stats_
                              .try_emplace(kind, *plan_.attention_observer, scheme.grid,
                                           scheme.part(spec_.attention->shape))
                              .first->second;
      ports[kind].watch = [&backend, &stats, &walk](const Tensor& heads) {
        observe_sequences(backend, walk.batch(), heads, stats);
      };
    }
  }

  void write(Backend& backend, Ranks& ranks, const TensorSink& sink) {
    for (auto& [kind, stats] : stats_) {
      stats.merge(ranks);
      if (!ranks.is_first()) continue;
      const std::vector<TensorInfo> tensors = attention_layout(model_, spec_, plan_, kind);
      const Tensor ranges = ops::to_dense(backend, stats.ranges(), tensors[0].dtype);
      if (backend.find_non_finite(ranges)) {
        throw InputError("{}: what `{}` has to cover overflows {}. The weights are out of range.",
                         model_.checkpoint().place(), tensors[0].name, name_of(tensors[0].dtype));
      }
      const Placements placements = ops::cover_found(backend, ranges, plan_.attention->grid, {});
      sink(tensors[0].name, 0, placements.scales);
      if (tensors.size() > 1) sink(tensors[1].name, 0, placements.zero_points);
    }
  }

 private:
  const Model& model_;
  const Plan& plan_;
  const BlockSpec& spec_;
  std::map<HeadKind, RangeStats> stats_;
};

class Driver {
 public:
  Driver(Job& job, const Model& model, const Plan& plan, uint64_t seed, const TensorSink& sink)
      : job_(job),
        model_(model),
        plan_(plan),
        schedule_(model, plan),
        seed_(seed),
        sink_(sink),
        walk_(job, model) {}

  void run(std::span<const TokenRow> rows) {
    if (!plan_.edits.empty()) check_ends(job_, model_, plan_);
    BlockWalk::Route route{
        .activity = "block",
        .walks_tower = plan_.walks_tower,
        .turns = plan_.turns_at(model_.spec().embedding, Location::kWeightOutput)};
    if (schedule_.watches) route.streams.push_back(&main_);
    if (schedule_.runs_apart()) route.streams.push_back(&apart_);
    walk_.traverse(rows, route, [this](Block& block) { treat(block); });
    if (const Plan::Set* head = schedule_.head()) quantize_head(*head);
  }

 private:
  using Quantizers = std::map<size_t, SetQuantizer>;  // By stage.

  [[nodiscard]] const BlockSpec& spec() const { return walk_.spec(); }

  void treat(Block& block) {
    const bool edited = !plan_.edits.empty() && !spec().projector;
    if (edited) edit(block);
    if (!edited || schedule_.last_smooth == nullptr) walk_.pass(block, apart_, true, cost::forward);
    quantize(block);
  }

  void edit(Block& block) {
    BlockEditor editor(job_, model_, walk_.index(), block);
    const SetFinder set_of = [this](const std::string& layer) { return schedule_.set_of(layer); };
    for (const Plan::Edit& edit : plan_.edits) {
      if (const auto* smooth = std::get_if<Plan::Smooth>(&edit)) {
        const bool apart = schedule_.runs_apart();
        editor.smooth(*smooth, set_of, walk_, apart ? apart_ : main_,
                      apart && smooth == schedule_.last_smooth);
      } else if (!model_.spec().in_tower(walk_.index())) {
        editor.rotate(std::get<Plan::Rotate>(edit));
      }
      job_.log.advance(cost::editing(spec()));
    }
    editor.finish(set_of, sink_);
  }

  void quantize(Block& block) {
    Quantizers quantizers;
    StageTasks tasks;
    std::vector<SetQuantizer*> learners;
    AttentionScales attention(model_, plan_, spec());
    for (size_t i = 0; i < block.stages().size(); ++i) {
      Stage& stage = block.stages()[i];
      if (stage.ports && plan_.attention) attention.watch(job_.backend, *stage.ports, walk_);
      const Plan::Set* set = nullptr;
      std::vector<Linear*> linears;
      for (Linear& linear : stage.linears) {
        if (schedule_.set_of(linear.name) == nullptr) continue;
        set = schedule_.set_of(linear.name);
        linears.push_back(&linear);
      }
      if (set == nullptr) continue;
      SetQuantizer& quantizer =
          quantizers.try_emplace(i, job_, model_.parameters().weights(), *set, linears, sink_)
              .first->second;
      tasks[i] = &quantizer;
      if (quantizer.algorithm().learns()) learners.push_back(&quantizer);
    }
    walk_.run(block, main_, !schedule_.solves, schedule_.solves ? cost::observing : cost::forward,
              tasks);
    attention.write(job_.backend, job_.ranks, sink_);
    for (Stage& stage : block.stages()) {
      if (!stage.ports) continue;
      for (HeadPort& port : *stage.ports) port.watch = nullptr;
    }
    if (!learners.empty()) learn(block, learners);
    if (schedule_.solves && schedule_.continues(walk_.index()))
      walk_.pass(block, main_, true, cost::forward);
  }

  void learn(const Block& block, const std::vector<SetQuantizer*>& learners) {
    std::vector<TunedLayer> layers;
    for (SetQuantizer* learner : learners) {
      for (TunedLayer& layer : learner->tuned_layers()) layers.push_back(std::move(layer));
    }
    const Learned learned = learn_rounding(
        job_.backend.approximate(), job_.ranks, block, layers, main_, apart_,
        learners[0]->set().method->tuning, seed_ + walk_.index(), [&](const Batch& batch) {
          for (const Segment& segment : batch.segments)
            job_.log.advance(learning_cost(spec(), std::ssize(segment.ids)));
        });
    if (!learned.improved)
      job_.log.warn(
          "AutoRound did no better than rounding to nearest in block {}, so that is used. Raise "
          "`iters`.",
          walk_.index());
    std::span<const QuantizedWeight> left = learned.weights;
    for (SetQuantizer* learner : learners) {
      const size_t count = learner->set().layers.size();
      learner->adopt(std::exchange(left, left.subspan(count)).first(count));
    }
  }

  void quantize_head(const Plan::Set& set) {
    job_.log.begin("the head");
    Backend& backend = job_.backend;
    const DecoderSpec& spec = model_.spec();
    const StoredWeights& source = model_.parameters().weights();
    const Slice& weight = set.layers[0].source;
    Neck neck = model_.load_neck(backend);
    if (plan_.final_gain)
      neck.norm->gain = ops::to_float(backend, plan_.final_gain->read(backend, source, 0, 1));
    Linear head{spec.head.name, weight.read(backend, source, 0, weight.rows())};
    for (const Turn& turn : plan_.turns_at(head.name, Location::kInput)) head.before = turn;
    SetQuantizer quantizer(job_, source, set, {&head}, sink_);
    walk_.run_on_head(neck, main_, quantizer);
  }

  Job& job_;
  const Model& model_;
  const Plan& plan_;
  Schedule schedule_;
  uint64_t seed_;
  const TensorSink& sink_;
  BlockWalk walk_;
  Stream main_;
  Stream apart_;
};

}  // namespace

void run_blocks(Job& job, const Model& model, const Plan& plan,
                std::span<const TokenRow> calibration, uint64_t seed, const TensorSink& sink) {
  BURNISH_ASSERT(plan.runs_blocks() && plan.calibrates() != calibration.empty());
  Driver(job, model, plan, seed, sink).run(calibration);
}

double blocks_cost(const Model& model, const Plan& plan, const std::vector<int64_t>& lengths) {
  const Schedule schedule(model, plan);
  double total = schedule.head() != nullptr ? SetQuantizer::quantizing_cost(*schedule.head()) : 0;
  for (int64_t index = 0; index < model.block_count(); ++index) {
    const BlockSpec& block = model.spec().blocks[index];
    const std::vector<StageSpec> stages = block.stages();
    std::vector<PassCost> passes;
    for (const Plan::Edit& edit : plan.edits) {
      total += cost::editing(block);
      const auto* smooth = std::get_if<Plan::Smooth>(&edit);
      if (smooth == nullptr) continue;
      for (const PassCost pass : smoothing_passes(*smooth)) passes.push_back(pass);
      for (const Fold& fold : smooth->folds[index])
        total += FoldSearch::smoothing_cost(*smooth, fold, stages);
    }
    if (schedule.watches)
      passes.push_back(schedule.solves && !schedule.learns ? cost::observing : cost::forward);
    if (schedule.solves && schedule.continues(index)) passes.push_back(cost::forward);
    for (const PassCost pass : passes) {
      for (const int64_t length : lengths) total += pass(block, length);
    }
    int64_t learned_rows = 0;
    for (const StageSpec& stage : stages) {
      const Plan::Set* set = schedule.set_of(stage.linears);
      if (set == nullptr) continue;
      total += SetQuantizer::quantizing_cost(*set);
      if (const TuningOptions& tuning = set->method->tuning; set->method->algorithm->learns())
        learned_rows = tuning.steps * std::min(tuning.batch_size, std::ssize(lengths));
    }
    for (const int64_t length : lengths)
      total += learning_cost(block, length) * static_cast<double>(learned_rows) /
               static_cast<double>(lengths.size());
  }
  return total;
}

memory::Footprint blocks_memory(WorkSizes sizes, const Model& model, const Plan& plan,
                                const std::vector<int64_t>& lengths) {
  return {working_memory(sizes, model, plan, lengths),
          memory::hidden(model.spec(), lengths, Schedule(model, plan).streams())};
}

}  // namespace burnish
