// One-shot pruning. A pruner that needs data works a block at a time, and magnitude pruning a layer
// at a time. As in llm-compressor, a block's statistics come from its unpruned weights, and its
// inputs come through the blocks that have been pruned so far.

#include "algorithms/owl.h"
#include "algorithms/stats/columns.h"
#include "base/error.h"
#include "execution/collectives.h"
#include "execution/slab_passes.h"
#include "model/cost.h"
#include "ops/sparse.h"
#include "pipeline/calibration/block_pass.h"
#include "pipeline/resume/chunks.h"
#include "pipeline/steps/step.h"

namespace burnish {
namespace {

using PrunedLayer = PruningPlan::Layer;
using PrunedLayers = std::map<std::string, PrunedLayer>;

// Pruning adds at least as much error as quantizing the weights to this many bits.
constexpr int kBitsLikePruning = 4;

int64_t elements_of(const PrunedLayer& layer) {
  return layer.source.rows() * layer.source.columns();
}

double layer_cost(const Pruner& pruner, const PrunedLayer& layer) {
  if (!pruner.needs_hessian()) return 2 * slab_pass_cost(elements_of(layer));
  return (pruner.uses_reference() ? 24 : 1) *
         cost::solving({LinearSpec{layer.name, layer.source.columns(), layer.source.rows()}});
}

// The number of blocks up to the last that is pruned. The head counts as one more.
int64_t blocks_to_prune(const DecoderSpec& spec, const PrunedLayers& layers) {
  if (layers.contains(spec.head.name)) return std::ssize(spec.blocks) + 1;
  int64_t end = 0;
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i) {
    for (const LinearSpec& linear : spec.blocks[i].linears())
      end = layers.contains(linear.name) ? i + 1 : end;
  }
  return end;
}

void require_finite(bool finite, std::string_view what, const std::string& layer) {
  if (finite) return;
  throw InputError("The {} of {} overflow. The model's weights are out of range.", what, layer);
}

std::vector<float> norms_of(const ColumnStats& columns) {
  std::vector<float> norms = columns.mean_squares();
  for (float& norm : norms) norm = std::sqrt(norm);
  return norms;
}

// Prunes and writes the layers of one stage.
struct StagePruner final : StageTask {
  StagePruner(Job& job, const Pruning& pruning, const PrunedLayers& layers,
              std::vector<Linear*> linears, const TensorSink& sink)
      : job(job), pruning(pruning), layers(layers), linears(std::move(linears)), sink(sink) {}

  [[nodiscard]] bool needs_hessian() const override { return pruning.pruner->needs_hessian(); }
  [[nodiscard]] bool uses_reference() const override { return pruning.pruner->uses_reference(); }
  [[nodiscard]] double cost() const override {
    return sum_over(linears,
                    [&](auto* one) { return layer_cost(*pruning.pruner, layers.at(one->name)); });
  }

  void observe(const Tensor& input, std::span<const int64_t> /*lengths*/) override {
    if (!needs_hessian()) columns.add(job.backend, input);
  }
  void merge() override { columns.merge(job.ranks); }

  void solve(const CalibrationStats& statistics, SweepQueue* queue) override {
    const std::string& name = linears[0]->name;
    const Hessian* hessian = statistics.hessian;
    require_finite(columns.finite() && (hessian == nullptr || hessian->finite(job.backend)),
                   "inputs", name);
    PruningProblem problem{.name = name,
                           .options = pruning.options,
                           .norms = norms_of(columns),
                           .statistics = statistics,
                           .queue = queue};
    for (const Linear* linear : linears) {
      problem.weights.push_back(std::get<Tensor>(linear->weight));
      problem.sparsities.push_back(layers.at(linear->name).sparsity);
    }
    const bool lacks_data = pruning.pruner->needs_data() && statistics.tokens == 0;
    for (size_t i = 0; lacks_data && i < linears.size(); ++i)
      job.log.warn("No calibration token reached {}, so it is pruned by magnitude.",
                   linears[i]->name);
    results =
        (lacks_data ? kMagnitudePruner : *pruning.pruner).prune(job.backend, problem, job.log);
    Sweeper(job.backend, queue).then([this] { write(); });
  }

  void write() {
    for (size_t i = 0; i < results.size(); ++i) {
      const PrunedLayer& layer = layers.at(linears[i]->name);
      require_finite(!job.backend.find_non_finite(results[i]), "pruned weights", layer.name);
      sink(layer.tensor, 0,
           layer.transposed ? ops::transpose(job.backend, results[i]) : results[i]);
      const Difference error =
          job.backend.difference(std::get<Tensor>(linears[i]->weight), results[i]);
      job.journal.state().pruning_errors[layer.name] = {error.error, error.norm};
      job.log.detail("{}: pruned to {}", layer.name, layer.sparsity.description());
    }
    if (!needs_hessian()) results.clear();
  }

  void share(int owner) override {
    results.resize(needs_hessian() ? linears.size() : 0);
    for (size_t i = 0; i < results.size(); ++i) {
      broadcast(job.backend, job.ranks, results[i], owner);
      linears[i]->weight = results[i];
    }
  }

  Job& job;
  const Pruning& pruning;
  const PrunedLayers& layers;
  std::vector<Linear*> linears;
  const TensorSink& sink;
  ColumnStats columns;
  std::vector<Tensor> results;
};

class PruneStep final : public Step {
 public:
  PruneStep(const Pruning& pruning, const JobRequest& request)
      : Step(request), pruning_(pruning), pruner_(*pruning.pruner) {}

  StepSummary plan(const StepInput& input) override {
    plan_ = plan_pruning(pruning_, input.source, log());
    StepSummary summary{.output = &plan_,
                        .data = {.calibrates = pruner_.needs_data(),
                                 .images = plan_.calibrates_tower,
                                 .pads_narrow_text = takes_synthetic_samples()},
                        .methods = {std::string(pruner_.name)},
                        .selectors = plan_.selectors,
                        .recipe = plan_.recipe};
    for (const PrunedLayer& layer : plan_.layers) {
      layers_.emplace(layer.name, layer);
      summary.pruned.push_back({layer.name, layer.sparsity, pruner_.name, elements_of(layer)});
      if (pruner_.needs_hessian())
        summary.data.widest_solved = std::max(summary.data.widest_solved, layer.source.columns());
    }
    if (pruner_.needs_data())
      list_passes(blocks_to_prune(input.source.model->spec(), layers_),
                  input.source.model->block_count());
    return summary;
  }

  [[nodiscard]] StepEstimate estimate(const EstimateInput& input) const override {
    double cost = 0;
    PassMemory bytes;
    for (const PrunedLayer& layer : plan_.layers) {
      cost += layer_cost(pruner_, layer);
      const int64_t factor =
          pruner_.needs_hessian() ? layer.source.columns() * layer.source.columns() : 0;
      bytes.stage = std::max(
          bytes.stage,
          memory::kFloat * ((pruner_.uses_reference() ? 14 : 4) * elements_of(layer) + factor));
    }
    if (!pruner_.needs_data()) return {cost, {bytes.total()}};
    const Model& model = *request().source.model;
    const BlockWorkload largest(model, &model.spec().largest_block() - model.spec().blocks.data(),
                                input.lengths, input.context.backend.sizes());
    for (const PassList* passes : {&owl_passes_, &passes_}) {
      cost += passes->cost(model, input.lengths);
      bytes = passes->memory(largest, bytes);
    }
    return {cost, {bytes.total(), passes_.cached_bytes(model, input.lengths)}};
  }

  JobResult run(StepContext& context, const Source& input, JobResult result) override {
    const Samples samples =
        takes_synthetic_samples() ? context.samples.calibration : context.samples.given();
    const TensorSink sink = context.writer.begin(input, plan_);
    if (pruner_.needs_data()) {
      prune_blocks(context.job, input, samples, sink);
    } else {
      prune_without_data(context.job, input, sink);
    }
    return result;
  }

 private:
  // A pruner of llm-compressor's that the user named calibrates on exactly the given samples.
  [[nodiscard]] bool takes_synthetic_samples() const {
    return pruner_.uses_reference() || pruning_.is_default_pruner;
  }

  // Column norms hardly depend on whether earlier blocks are pruned, so Wanda's one pass also
  // propagates. SparseGPT corrects for the inputs that it will get, so it needs the pruned outputs.
  void list_passes(int64_t end, int64_t block_count) {
    owl_passes_ = {{"outliers of block"}};
    if (pruning_.owl) owl_passes_.passes = {outlier_pass()};
    passes_ = {{"pruning block", plan_.calibrates_tower, end > 0, end > block_count}};
    if (pruner_.uses_reference()) {
      passes_.passes = {precision_pass([](const BlockSpec& /*block*/) { return kBitsLikePruning; }),
                        pruning_pass(cost::reference_pass, end)};
    } else if (pruner_.needs_hessian()) {
      passes_.passes = {pruning_pass(cost::hessian_pass, end),
                        forward_pass(BlockPass::kCompressed, end)};
    } else {
      passes_.passes = {pruning_pass(cost::forward, end)};
    }
  }

  // `estimate` counts the solves themselves, since the head and a vision tower also have some.
  BlockPass pruning_pass(SequentialCalibrator::PassCost sample_cost, int64_t end) {
    const auto run = [=, this](BlockState& state) {
      auto& [job, model, calibrator, block, activations, reference, sink, finished] = state;
      std::map<size_t, StagePruner> pruners = stage_pruners(state);
      StageTasks tasks;
      for (auto& [stage, pruner] : pruners) tasks[stage] = &pruner;
      if (pruner_.uses_reference())
        return calibrator.run_with_reference(block, activations, reference, tasks);
      const bool propagates = !pruner_.needs_hessian() && needs_output(calibrator, end);
      calibrator.run(block, activations, propagates, sample_cost, tasks);
    };
    const auto cost = [=](const BlockWorkload& work) {
      return end > 0 ? work.for_samples(sample_cost) : 0;
    };
    const auto memory = [this](const BlockWorkload& work) {
      const int64_t weights = size_of(plan_.layers[0].source.weight().dtype) * work.weights();
      if (!pruner_.needs_hessian())
        return PassMemory{.weights = weights, .batch = work.batch_bytes()};
      const int64_t statistics =
          memory::kFloat * hessian_floats(work.spec) + memory::queued_sweeps(work.sizes, work.spec);
      if (pruner_.uses_reference())
        return PassMemory{2 * weights, 2 * statistics, 0, 2 * work.batch_bytes()};
      // Pruned experts are kept until the last has been solved.
      return PassMemory{weights, statistics, work.spec.has_experts() ? weights : 0,
                        work.batch_bytes()};
    };
    const auto replay = [=, this](BlockState& state) {
      if (!pruner_.needs_hessian()) return run(state);
      replay_solves(state, pruner_.uses_reference(),
                    [this](const std::string& layer) { return layers_.contains(layer); });
    };
    return {pruner_.uses_reference() ? BlockPass::kBoth : BlockPass::kCompressed, run, cost, memory,
            replay};
  }

  // OWL (arXiv 2310.05175) measures the fraction of outliers among a block's Wanda scores.
  BlockPass outlier_pass() {
    const auto run = [this](BlockState& state) {
      Backend& backend = state.job.backend;
      std::map<size_t, StagePruner> pruners = stage_pruners(state);
      const auto add = [&](size_t stage, const Tensor& input) {
        pruners.at(stage).columns.add(backend, input);
      };
      Block::Hook hook{.on_input = add, .all_tokens = state.job.experts_see_all_tokens};
      for (const auto& entry : pruners) hook.stages.insert(entry.first);
      state.calibrator.pass(state.block, state.activations, true, cost::forward, &hook);
      std::vector<Tensor> scores;
      for (auto& [stage, pruner] : pruners) {
        pruner.merge();
        for (const Linear* linear : pruner.linears) {
          require_finite(pruner.columns.finite(), "inputs", linear->name);
          scores.push_back(ops::scale(backend, ops::to_float(backend, linear->weight), {},
                                      norms_of(pruner.columns)));
        }
      }
      if (scores.empty()) return;
      state.job.journal.state().measures["outliers"].push_back(
          outlier_ratio(backend, scores, pruning_.owl->multiple));
    };
    const auto cost = [](const BlockWorkload& work) { return work.for_samples(cost::forward); };
    const auto memory = [](const BlockWorkload& work) {
      return PassMemory{.results = memory::kFloat * work.weights()};
    };
    return {BlockPass::kCompressed, run, cost, memory};
  }

  // OWL gives a lower sparsity to a block with more outliers.
  void allocate_sparsity(const DecoderSpec& spec, const std::vector<double>& outliers, Log& log) {
    if (outliers.empty()) return;
    std::vector<std::vector<std::string>> blocks;
    for (const BlockSpec& block : spec.blocks) {
      std::vector<std::string> names;
      for (const LinearSpec& linear : block.linears()) {
        if (layers_.contains(linear.name)) names.push_back(linear.name);
      }
      if (!names.empty()) blocks.push_back(names);
    }
    const std::vector<double> shifts = sparsity_shifts(outliers, pruning_.owl->reach);
    std::string shares;
    for (size_t i = 0; i < outliers.size(); ++i) {
      const double share = layers_.at(blocks[i][0]).sparsity.share + shifts[i];
      if (share < 0 || share >= 1) {
        throw InputError("OWL gives the block of {} a sparsity of {:.3f}. Lower `owl_lmbda`.",
                         blocks[i][0], share);
      }
      for (const std::string& name : blocks[i]) layers_.at(name).sparsity.share = share;
      shares += fmt::format("{}{:.1f}%", i > 0 ? ", " : "", 100 * share);
    }
    log.note("OWL prunes the blocks to {}.", shares);
  }

  std::map<size_t, StagePruner> stage_pruners(BlockState& state) const {
    std::map<size_t, StagePruner> pruners;
    for (const auto& [stage, linears] : linears_by_stage(state.block, layers_))
      pruners.try_emplace(stage, state.job, pruning_, layers_, linears, state.sink);
    return pruners;
  }

  static Linear read_layer(Backend& backend, const Source& source, const PrunedLayer& layer) {
    return {layer.name, layer.source.read(backend, *source.weights, 0, layer.source.rows())};
  }

  void prune_blocks(Job& job, const Source& source, const Samples& samples,
                    const TensorSink& sink) {
    const Model& model = *source.model;
    SequentialCalibrator calibrator(job, model, pruner_.uses_reference());
    if (pruning_.owl) {
      owl_passes_.run(calibrator, samples);
      allocate_sparsity(model.spec(), job.journal.state().measures["outliers"], job.log);
    }
    const Activations output = passes_.run(calibrator, samples, &plan_, sink);
    if (!passes_.traversal.reaches_head) return;
    job.log.begin("pruning the head");
    Linear head = read_layer(job.backend, source, layers_.at(model.spec().head.name));
    StagePruner pruner(job, pruning_, layers_, {&head}, sink);
    calibrator.run_on_head(model.load_final_layers(job.backend), output, pruner);
  }

  void prune_without_data(Job& job, const Source& source, const TensorSink& sink) const {
    job.log.begin("pruning");
    // The layers of a stack of experts have to be written by one rank.
    std::map<const StoredWeight*, std::vector<const PrunedLayer*>> by_tensor;
    std::vector<const StoredWeight*> tensors;
    for (const PrunedLayer& layer : plan_.layers) {
      if (by_tensor[&layer.source.weight()].empty()) tensors.push_back(&layer.source.weight());
      by_tensor[&layer.source.weight()].push_back(&layer);
    }
    const auto size = [](const StoredWeight* tensor) { return element_count(tensor->shape); };
    for_each_chunk(job, tensors, size, [&](auto chunk) {
      for (const StoredWeight* tensor : chunk) {
        for (const PrunedLayer* layer : by_tensor[tensor]) {
          Linear linear = read_layer(job.backend, source, *layer);
          StagePruner pruner(job, pruning_, layers_, {&linear}, sink);
          pruner.solve({}, nullptr);
          job.log.advance(pruner.cost());
        }
      }
    });
  }

  const Pruning& pruning_;
  const Pruner& pruner_;
  PruningPlan plan_;
  PrunedLayers layers_;  // The plan's layers by name, with any sparsities that OWL has chosen.
  PassList owl_passes_;
  PassList passes_;
};

}  // namespace

std::unique_ptr<Step> make_step(const Pruning& pruning, const JobRequest& request) {
  return std::make_unique<PruneStep>(pruning, request);
}

}  // namespace burnish
