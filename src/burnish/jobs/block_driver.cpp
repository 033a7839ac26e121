#include "jobs/block_driver.h"

#include <future>

#include "base/error.h"
#include "base/text.h"
#include "base/threads.h"
#include "jobs/block_editor.h"
#include "jobs/cost.h"
#include "jobs/memory.h"
#include "jobs/set_quantizer.h"
#include "nn/edits.h"

namespace burnish {
namespace {

using Stream = std::vector<Batch>;

// What a plan asks of each block.
class Schedule {
 public:
  Schedule(const Model& model, const Plan& plan) : solves(plan.solves()), model_(model) {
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
    return index + 1 < model_.block_count() || head() != nullptr;
  }
  /// Whether smoothing has hidden states to itself.
  [[nodiscard]] bool smooths_apart() const {
    return last_smooth != nullptr && (solves || !watches);
  }
  [[nodiscard]] int64_t streams() const { return smooths_apart() && watches ? 2 : 1; }

  bool solves;
  bool watches;  // Whether quantizing needs data at all.
  const Plan::Smooth* last_smooth = nullptr;

 private:
  const Model& model_;
  std::map<std::string, const Plan::Set*> sets_;
};

using PassCost = double (*)(const BlockSpec& block, int64_t length);

// The block itself, and its two halves once for each proposal and once to compare with.
double contest_cost(const BlockSpec& block, int64_t length) {
  return (Proposal::kMaxCount + 2) * cost::forward(block, length);
}

std::vector<PassCost> smoothing_passes(const Plan::Smooth& edit) {
  if (!edit.smoother->looks_ahead) return {cost::forward};
  return {cost::observing, contest_cost};
}

double smoothing_cost(const Plan::Smooth& edit, const BlockSpec& block, int64_t index) {
  double total = 0;
  for (const Fold& fold : edit.folds[index]) {
    if (!edit.smoother->looks_ahead) continue;
    total += edit.options.candidates * cost::trying(block.stages()[fold.stage]);
  }
  return total;
}

double stage_cost(const Plan::Set& set, const std::vector<LinearSpec>& stage) {
  const std::optional<RangeSearch>& search = set.method->weights.search;
  return cost::reading(stage) + (set.method->algorithm->needs_data ? cost::solving(stage) : 0) +
         (search ? cost::searching(stage, std::ssize(search->factors)) : 0);
}

// All but the hidden states.
int64_t working_memory(WorkSizes sizes, const Model& model, const Plan& plan,
                       const std::vector<int64_t>& lengths) {
  const Schedule schedule(model, plan);
  const DecoderSpec& spec = model.spec();
  const BlockSpec& block = spec.blocks[0];
  const int64_t stored = size_of(model.parameters().weight_type(block.mlp.output.name));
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
  if (searches) {
    held += Proposal::kMaxCount * stored *
            (weight_count(block.attention.projections) + weight_count(block.mlp.projections));
  }
  int64_t working = memory::forward(sizes, block, lengths);
  for (const std::vector<LinearSpec>& stage : block.stages()) {
    if (schedule.solves || searches) held += memory::kFloat * stage[0].inputs * stage[0].inputs;
    working = std::max(working, stage_bytes(stage));
  }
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

  // `*batch` is the one that the block is running.
  void watch(Backend& backend, HeadPorts& ports, const Batch* const* batch) {
    const AttentionScheme& scheme = *plan_.attention;
    for (const HeadKind kind : {kQueries, kKeys, kValues}) {
      if (!scheme.covers(kind)) continue;
      RangeStats& stats = stats_
                              .try_emplace(kind, *plan_.attention_observer, scheme.grid,
                                           scheme.part(spec_.attention.shape))
                              .first->second;
      ports[kind].watch = [&backend, &stats, batch](const Tensor& heads) {
        observe_sequences(backend, **batch, heads, stats);
      };
    }
  }

  void write(Backend& backend, const TensorSink& sink) const {
    for (const auto& [kind, stats] : stats_) {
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
  Driver(Job& job, const Model& model, const Plan& plan, std::span<const TokenRow> rows,
         const TensorSink& sink)
      : job_(job), model_(model), plan_(plan), schedule_(model, plan), sink_(sink) {
    embed(rows);
    if (schedule_.smooths_apart()) apart_ = schedule_.watches ? main_ : std::exchange(main_, {});
  }

  Difference run() {
    if (!plan_.edits.empty()) check_ends(job_, model_, plan_);
    std::future<Block> next = start_loading(0);
    for (index_ = 0; index_ < model_.block_count(); ++index_) {
      job_.log.begin(fmt::format("block {} of {}", index_ + 1, model_.block_count()));
      Block block = next.get();
      if (index_ + 1 < model_.block_count()) next = start_loading(index_ + 1);
      if (!plan_.edits.empty()) edit(block);
      quantize(block);
    }
    if (const Plan::Set* head = schedule_.head()) quantize_head(*head);
    return error_;
  }

 private:
  [[nodiscard]] const BlockSpec& spec() const { return model_.spec().blocks[index_]; }

  // Hidden states stay on a device while they leave it room to work, and wait on the host after
  // that.
  void embed(std::span<const TokenRow> rows) {
    Backend& backend = job_.backend;
    std::vector<int64_t> lengths;
    for (const TokenRow& row : rows) lengths.push_back(std::ssize(row));
    // Half as much again, for the next block, the operands' rounded copies and gaps between
    // buffers.
    int64_t room = backend.device_memory().value_or(INT64_MAX) -
                   memory::hidden(model_.spec(), lengths, 0) -
                   working_memory(backend.sizes(), model_, plan_, lengths) * 3 / 2;
    const std::vector<Turn> turns =
        plan_.turns_at(model_.spec().embedding, Location::kWeightOutput);
    int64_t spilled = 0;
    main_ = model_.embed_rows(backend, rows, [&](Batch& batch) {
      batch.hidden = turn_values(backend, batch.hidden, turns);
      const int64_t bytes = schedule_.streams() * batch.hidden.storage_bytes();
      room -= bytes;
      if (room >= 0) return;
      batch.hidden = backend.spill(batch.hidden);
      spilled += bytes;
    });
    if (spilled > 0) {
      job_.log.note("{} of the hidden states do not fit on the GPU, and wait in main memory.",
                    byte_size(spilled));
    }
  }

  // The processor is idle while a device computes, so it reads ahead. On its own it would gain
  // nothing by that, and hold two blocks.
  [[nodiscard]] std::future<Block> start_loading(int64_t index) const {
    if (!job_.backend.device_memory())
      return std::async(std::launch::deferred, [this, index] { return load_dense(index); });
    return std::async(std::launch::async, [this, index, threads = thread_count()] {
      std::optional<Block> block;
      run_with_threads(threads, [&] { block = load_dense(index); });
      return std::move(*block);
    });
  }

  // A source that is quantized itself is calibrated as the dense model that it decodes to.
  [[nodiscard]] Block load_dense(int64_t index) const {
    Block block = model_.load_block(job_.backend, index);
    for (Stage& stage : block.stages()) {
      if (stage.ports) *stage.ports = {};
      for (Linear& linear : stage.linears) {
        const DType dtype = model_.parameters().weight_type(linear.name);
        linear = {linear.name, ops::to_dense(job_.backend, linear.weight, dtype), linear.bias};
      }
    }
    return block;
  }

  void pass(const Block& block, Stream& stream, bool propagates, PassCost cost,
            const Block::Observer& observer) {
    Backend& backend = job_.backend.approximate();
    Tensor next = stream.empty() ? Tensor() : backend.upload(stream[0].hidden);
    for (size_t i = 0; i < stream.size(); ++i) {
      Batch batch = stream[i];
      batch.hidden = std::exchange(next, {});
      batch_ = &batch;
      if (propagates) {
        block.forward(backend, batch, observer);
      } else {
        block.observe(backend, batch, observer);
      }
      // A device is still at work on this batch, so the next one travels for free.
      if (i + 1 < stream.size()) next = backend.upload(stream[i + 1].hidden);
      backend.wait();
      if (propagates) {
        model_.check_output(backend, batch, index_);
        stream[i].hidden = stream[i].hidden.on_host() ? backend.spill(batch.hidden) : batch.hidden;
      }
      for (const Segment& segment : batch.segments) {
        job_.log.advance(cost(spec(), std::ssize(segment.ids)));
      }
    }
  }

  void edit(Block& block) {
    BlockEditor editor(job_, model_, index_, block);
    const auto set_of = [this](const std::string& layer) { return schedule_.set_of(layer); };
    for (const Plan::Edit& edit : plan_.edits) {
      if (const auto* smooth = std::get_if<Plan::Smooth>(&edit)) {
        const bool apart = schedule_.smooths_apart();
        const std::vector<PassCost> costs = smoothing_passes(*smooth);
        editor.smooth(*smooth, set_of, [&](bool last, const BlockEditor::Watcher& watcher) {
          pass(block, apart ? apart_ : main_, last && apart && smooth == schedule_.last_smooth,
               last ? costs.back() : costs.front(),
               [&](size_t stage, const Tensor& input) { watcher(*batch_, stage, input); });
        });
        job_.log.advance(smoothing_cost(*smooth, spec(), index_));
      } else {
        editor.rotate(std::get<Plan::Rotate>(edit));
      }
      job_.log.advance(cost::editing(spec()));
    }
    editor.finish(set_of, sink_);
  }

  void quantize(Block& block) {
    const std::vector<std::vector<LinearSpec>> stages = spec().stages();
    std::map<size_t, SetQuantizer> quantizers;
    AttentionScales attention(model_, plan_, spec());
    for (size_t i = 0; i < stages.size(); ++i) {
      Stage& stage = block.stages()[i];
      if (stage.ports && plan_.attention) attention.watch(job_.backend, *stage.ports, &batch_);
      const Plan::Set* set = schedule_.set_of(stages[i]);
      if (set == nullptr) continue;
      std::vector<Linear*> linears;
      for (Linear& linear : stage.linears) {
        if (schedule_.set_of(linear.name) == set) linears.push_back(&linear);
      }
      quantizers.try_emplace(i, job_, model_.parameters().weights(), *set, linears);
    }
    pass(block, main_, !schedule_.solves, schedule_.solves ? cost::observing : cost::forward,
         [&](size_t stage, const Tensor& input) {
           if (quantizers.contains(stage)) quantizers.at(stage).observe(*batch_, input);
         });
    attention.write(job_.backend, sink_);
    for (auto& [stage, quantizer] : quantizers) {
      error_ += quantizer.run(sink_);
      job_.log.advance(stage_cost(*schedule_.set_of(stages[stage]), stages[stage]));
    }
    if (!schedule_.solves || !schedule_.continues(index_)) return;
    for (Stage& stage : block.stages()) {
      if (!stage.ports) continue;
      for (HeadPort& port : *stage.ports) port.watch = nullptr;
    }
    pass(block, main_, true, cost::forward, nullptr);
  }

  void quantize_head(const Plan::Set& set) {
    job_.log.begin("the head");
    Backend& backend = job_.backend;
    const DecoderSpec& spec = model_.spec();
    const StoredWeights& source = model_.parameters().weights();
    const Slice& weight = set.layers[0].source;
    Norm norm = model_.parameters().norm(backend, spec.final_norm);
    if (plan_.final_gain)
      norm.gain = ops::to_float(backend, plan_.final_gain->read(backend, source, 0, 1));
    Linear head{spec.head.name, weight.read(backend, source, 0, weight.rows())};
    for (const Turn& turn : plan_.turns_at(head.name, Location::kInput)) head.before = turn;
    SetQuantizer quantizer(job_, source, set, {&head});
    for (const Batch& batch : main_) {
      quantizer.observe(batch, norm(backend, batch.hidden));
      backend.wait();  // Or all that was spilled would be on its way at once.
    }
    error_ += quantizer.run(sink_);
    job_.log.advance(stage_cost(set, {spec.head}));
  }

  Job& job_;
  const Model& model_;
  const Plan& plan_;
  Schedule schedule_;
  const TensorSink& sink_;
  Stream main_;
  Stream apart_;
  int64_t index_ = 0;
  const Batch* batch_ = nullptr;
  Difference error_;
};

}  // namespace

Difference run_blocks(Job& job, const Model& model, const Plan& plan,
                      std::span<const TokenRow> calibration, const TensorSink& sink) {
  BURNISH_ASSERT(plan.runs_blocks() && plan.calibrates() != calibration.empty());
  return Driver(job, model, plan, calibration, sink).run();
}

double blocks_cost(const Model& model, const Plan& plan, const std::vector<int64_t>& lengths) {
  const Schedule schedule(model, plan);
  double total = schedule.head() != nullptr ? stage_cost(*schedule.head(), {model.spec().head}) : 0;
  for (int64_t index = 0; index < model.block_count(); ++index) {
    const BlockSpec& block = model.spec().blocks[index];
    std::vector<PassCost> passes;
    for (const Plan::Edit& edit : plan.edits) {
      total += cost::editing(block);
      const auto* smooth = std::get_if<Plan::Smooth>(&edit);
      if (smooth == nullptr) continue;
      for (const PassCost pass : smoothing_passes(*smooth)) passes.push_back(pass);
      total += smoothing_cost(*smooth, block, index);
    }
    if (schedule.watches) passes.push_back(schedule.solves ? cost::observing : cost::forward);
    if (schedule.solves && schedule.continues(index)) passes.push_back(cost::forward);
    for (const PassCost pass : passes) {
      for (const int64_t length : lengths) total += pass(block, length);
    }
    for (const std::vector<LinearSpec>& stage : block.stages()) {
      if (const Plan::Set* set = schedule.set_of(stage)) total += stage_cost(*set, stage);
    }
  }
  return total;
}

int64_t blocks_memory(WorkSizes sizes, const Model& model, const Plan& plan,
                      const std::vector<int64_t>& lengths) {
  return memory::hidden(model.spec(), lengths, Schedule(model, plan).streams()) +
         working_memory(sizes, model, plan, lengths);
}

}  // namespace burnish
