#include "pipeline/steps/block_driver.h"

#include "base/error.h"
#include "model/cost.h"
#include "pipeline/steps/block_editor.h"
#include "pipeline/steps/block_schedule.h"
#include "pipeline/steps/set_quantizer.h"

namespace burnish {
namespace {

// Measures the ranges of queries, keys and values, and writes their scales.
class AttentionScales {
 public:
  AttentionScales(const Model& model, const Plan& plan, const BlockSpec& spec)
      : model_(model), plan_(plan), spec_(spec) {}

  void watch(Backend& backend, HeadPorts& ports, const SequentialCalibrator& walk) {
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
      const QuantParams params = ops::cover_found(backend, ranges, plan_.attention->grid, {});
      sink(tensors[0].name, 0, params.scales);
      if (tensors.size() > 1) sink(tensors[1].name, 0, params.zero_points);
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
  Driver(Job& job, const Model& model, const Plan& plan, uint64_t seed, const TensorSink& sink,
         std::optional<FisherMatrices> fishers)
      : job_(job),
        model_(model),
        plan_(plan),
        schedule_(model, plan),
        seed_(seed),
        sink_(sink),
        walk_(job, model, schedule_.uses_reference),
        fishers_(std::move(fishers)) {}

  void run(std::span<const Sample> rows) {
    if (!plan_.edits.empty()) check_ends(job_, model_, plan_);
    SequentialCalibrator::Route route{
        .activity = "block",
        .walks_tower = plan_.walks_tower,
        .reaches_head = schedule_.head() != nullptr,
        .transforms = plan_.transforms_at(model_.spec().embedding, Location::kWeightOutput)};
    if (plan_.has(&Algorithm::needs_fisher) && !fishers_) measure_fishers(rows);
    if (schedule_.watches) route.streams.push_back(&main_);
    if (schedule_.runs_apart()) route.streams.push_back(&apart_);
    walk_.traverse(rows, route, [this](Block& block) { treat(block); });
    if (const Plan::Set* head = schedule_.head()) quantize_head(*head);
  }

 private:
  using Quantizers = std::map<size_t, SetQuantizer>;  // By stage.

  [[nodiscard]] const BlockSpec& spec() const { return walk_.spec(); }

  // They are not in the journal. An earlier run had them if it chose schemes or finished a block.
  void measure_fishers(std::span<const Sample> rows) {
    if (job_.journal.catches_up() || !job_.journal.state().sensitivities.empty())
      job_.log.repeat(BackwardPass::cost(model_, lengths_of(rows), job_.ranks.count()));
    job_.log.begin("measuring gradients");
    BackwardPass(job_, model_).run(rows, seed_, {&fishers_.emplace(job_, model_, plan_)});
  }

  void treat(Block& block) {
    const bool edited = !plan_.edits.empty() && !spec().projector;
    if (edited) edit(block);
    if (schedule_.uses_reference) walk_.choose_arithmetic(block, main_, most_bits());
    if (schedule_.passes_apart() || (!edited && !schedule_.uses_reference))
      walk_.pass(block, apart_, true, cost::forward);
    quantize(block);
  }

  // Of the block's quantized weights.
  [[nodiscard]] int most_bits() const {
    int bits = 0;
    for (const LinearSpec& linear : spec().linears()) {
      if (const Plan::Set* set = schedule_.set_of(linear.name))
        bits = std::max<int>(bits, set->encoding().weights.grid.bits);
    }
    return bits > 0 ? bits : 8;
  }

  void edit(Block& block) {
    BlockEditor editor(job_, model_, walk_.index(), block);
    const SetFinder set_of = [this](const std::string& layer) { return schedule_.set_of(layer); };
    for (const Plan::Edit& edit : plan_.edits) {
      if (const auto* smooth = std::get_if<Plan::Smooth>(&edit)) {
        const bool apart = schedule_.runs_apart();
        editor.smooth(*smooth, set_of, walk_, apart ? apart_ : main_,
                      apart && !schedule_.uses_reference && smooth == schedule_.last_smooth);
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
      if (quantizer.algorithm().is_blockwise()) learners.push_back(&quantizer);
      if (!quantizer.algorithm().needs_fisher()) continue;
      std::vector<Fisher> fishers;
      for (const Linear* linear : linears) fishers.push_back(fishers_->take(linear->name));
      quantizer.set_fishers(std::move(fishers));
    }
    if (schedule_.uses_reference) {
      walk_.run_with_reference(block, main_, apart_, tasks);
    } else {
      walk_.run(block, main_, !schedule_.solves, schedule_.watching_cost(), tasks);
    }
    attention.write(job_.backend, job_.ranks, sink_);
    for (Stage& stage : block.stages()) {
      if (!stage.ports) continue;
      for (HeadPort& port : *stage.ports) port.watch = nullptr;
    }
    if (!learners.empty()) learn(block, learners);
    if (schedule_.hands_on(walk_.index())) walk_.pass(block, main_, true, cost::forward);
  }

  void learn(const Block& block, const std::vector<SetQuantizer*>& learners) {
    std::vector<TunedLayer> layers;
    for (SetQuantizer* learner : learners) {
      for (TunedLayer& layer : learner->tuned_layers()) layers.push_back(std::move(layer));
    }
    const TunedBlock learned = learn_rounding(
        job_.backend.approximate(), job_.ranks, block, layers, main_, apart_,
        learners[0]->set().method->tuning, seed_ + walk_.index(), [&](const Batch& batch) {
          for (const Segment& segment : batch.segments)
            job_.log.advance(cost::learning(spec(), std::ssize(segment.ids)));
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
    FinalLayers neck = model_.load_neck(backend);
    if (plan_.final_gain)
      neck.norm->gain = ops::to_float(backend, plan_.final_gain->read(backend, source, 0, 1));
    Linear head{spec.head.name, weight.read(backend, source, 0, weight.rows())};
    for (const Transform& transform : plan_.transforms_at(head.name, Location::kInput))
      head.before = transform;
    SetQuantizer quantizer(job_, source, set, {&head}, sink_);
    walk_.run_on_head(neck, main_, quantizer);
  }

  Job& job_;
  const Model& model_;
  const Plan& plan_;
  BlockSchedule schedule_;
  uint64_t seed_;
  const TensorSink& sink_;
  SequentialCalibrator walk_;
  std::optional<FisherMatrices> fishers_;
  Activations main_;
  Activations apart_;
};

}  // namespace

void run_blocks(Job& job, const Model& model, const Plan& plan, std::span<const Sample> calibration,
                uint64_t seed, const TensorSink& sink, std::optional<FisherMatrices> fishers) {
  BURNISH_ASSERT(plan.runs_blocks() && plan.calibrates() != calibration.empty());
  Driver(job, model, plan, seed, sink, std::move(fishers)).run(calibration);
}

}  // namespace burnish
