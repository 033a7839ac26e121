#include "pipeline/steps/prune_driver.h"

#include <numeric>

#include "algorithms/owl.h"
#include "algorithms/stats/columns.h"
#include "base/error.h"
#include "execution/collectives.h"
#include "execution/slab_passes.h"
#include "model/memory.h"
#include "ops/sparse.h"
#include "pipeline/calibration/sequential_calibrator.h"
#include "pipeline/calibration/stage_rounds.h"
#include "pipeline/resume/pieces.h"

namespace burnish {
namespace {

using Layer = Plan::PrunedLayer;

// Pruning errs at least as much as rounding the weights to this many bits.
constexpr int kBitsLikePruning = 4;

int64_t elements_of(const Layer& layer) { return layer.source.rows() * layer.source.columns(); }

double layer_cost(const Plan::Prune& plan, const Layer& layer) {
  if (!plan.solves()) return 2 * slab_pass_cost(elements_of(layer));
  return (plan.uses_reference() ? 24 : 1) *
         cost::solving({LinearSpec{layer.name, layer.source.columns(), layer.source.rows()}});
}

// Column norms hardly depend on whether earlier blocks are pruned, so the pass that observes a
// dense block also hands its output on. A sweep makes up for its inputs, and needs the pruned ones.
bool takes_two_passes(const Plan::Prune& plan) { return plan.solves(); }

SequentialCalibrator::PassCost observing_cost(const Plan::Prune& plan) {
  if (plan.uses_reference()) return cost::reference_pass;
  return takes_two_passes(plan) ? cost::observing : cost::forward;
}

// The blocks up to the last that is pruned. The head counts as one more.
int64_t reach_of(const DecoderSpec& spec, const Plan::Prune& plan) {
  std::set<std::string> names;
  for (const Layer& layer : plan.layers) names.insert(layer.name);
  if (names.contains(spec.head.name)) return std::ssize(spec.blocks) + 1;
  int64_t reach = 0;
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i) {
    for (const LinearSpec& linear : spec.blocks[i].linears())
      reach = names.contains(linear.name) ? i + 1 : reach;
  }
  return reach;
}

int64_t working_memory(WorkSizes sizes, const Source& source, const Plan::Prune& plan,
                       const std::vector<int64_t>& lengths) {
  const bool sweeps = plan.solves();
  int64_t working = 0;
  for (const Layer& layer : plan.layers) {
    const int64_t factor = sweeps ? layer.source.columns() * layer.source.columns() : 0;
    working = std::max(
        working, memory::kFloat * ((plan.uses_reference() ? 14 : 4) * elements_of(layer) + factor));
  }
  if (!plan.calibrates()) return working;
  const BlockSpec& block = source.model->spec().largest_block();
  const int64_t held =
      size_of(plan.layers[0].source.weight().dtype) * weight_count(block.linears()) +
      (sweeps ? memory::kFloat * hessian_floats(block) + memory::queued_sweeps(sizes, block) : 0);
  const int64_t copies = plan.uses_reference() ? 2 : 1;
  // Per weight: pruned experts wait until the last is solved, and OWL holds a block's scores.
  int64_t waiting = 0;
  if (sweeps && block.experts && !plan.uses_reference())
    waiting = size_of(plan.layers[0].source.weight().dtype);
  if (plan.owl) waiting = memory::kFloat;
  return copies * held + waiting * weight_count(block.linears()) +
         std::max(working, copies * memory::forward(sizes, block, lengths));
}

std::vector<float> norms_of(const ColumnStats& columns) {
  std::vector<float> norms = columns.mean_squares();
  for (float& norm : norms) norm = std::sqrt(norm);
  return norms;
}

class PruneDriver {
 public:
  PruneDriver(Job& job, const Source& source, const Plan::Prune& plan, const TensorSink& sink)
      : job_(job), source_(source), plan_(plan), sink_(sink) {
    for (const Layer& layer : plan.layers) layers_.emplace(layer.name, layer);
  }

  void run_without_data() {
    job_.log.begin("pruning");
    // The layers of a stack of experts have to be written by one rank.
    std::map<const StoredWeight*, std::vector<const Layer*>> by_tensor;
    std::vector<const StoredWeight*> tensors;
    for (const Layer& layer : plan_.layers) {
      if (by_tensor[&layer.source.weight()].empty()) tensors.push_back(&layer.source.weight());
      by_tensor[&layer.source.weight()].push_back(&layer);
    }
    const auto size = [](const StoredWeight* tensor) { return element_count(tensor->shape); };
    for_each_piece(job_, tensors, size, [&](auto piece) {
      for (const StoredWeight* tensor : piece) {
        for (const Layer* layer : by_tensor[tensor]) {
          Linear linear = read(*layer);
          Group group(*this, {&linear});
          group.solve({}, nullptr);
          job_.log.advance(group.cost());
        }
      }
    });
  }

  void run(std::span<const Sample> rows, bool walks_tower) {
    const Model& model = *source_.model;
    SequentialCalibrator walk(job_, model, plan_.uses_reference());
    if (plan_.owl) share_by_outliers(walk, rows);
    const int64_t reach = reach_of(model.spec(), plan_);
    Activations stream;
    Activations ideal;
    const auto prune = [&](Block& block) {
      std::map<size_t, Group> groups = groups_of(block);
      const bool hands_on = walk.index() + 1 < reach || model.spec().in_tower(walk.index());
      const bool twice = takes_two_passes(plan_);
      StageTasks tasks;
      for (auto& [stage, group] : groups) tasks[stage] = &group;
      if (plan_.uses_reference()) {
        walk.choose_arithmetic(block, stream, kBitsLikePruning);
        return walk.run_with_reference(block, stream, ideal, tasks);
      }
      walk.run(block, stream, hands_on && !twice, observing_cost(plan_), tasks);
      if (hands_on && twice) walk.pass(block, stream, true, cost::forward);
    };
    SequentialCalibrator::Route route{
        "pruning block", {&stream}, walks_tower, reach > 0, reach > model.block_count()};
    if (plan_.uses_reference()) route.streams.push_back(&ideal);
    walk.traverse(rows, route, prune);
    if (!route.reaches_head) return;
    job_.log.begin("pruning the head");
    Linear head = read(layers_.at(model.spec().head.name));
    Group group(*this, {&head});
    walk.run_on_head(model.load_neck(job_.backend), stream, group);
  }

 private:
  // The layers of one stage that are pruned, and what has been seen of their input.
  struct Group final : StageTask {
    Group(const PruneDriver& driver, std::vector<Linear*> linears)
        : driver(driver), linears(std::move(linears)) {}

    [[nodiscard]] bool needs_hessian() const override { return takes_two_passes(driver.plan_); }
    [[nodiscard]] bool uses_reference() const override { return driver.plan_.uses_reference(); }
    [[nodiscard]] double cost() const override {
      double total = 0;
      for (const Linear* linear : linears)
        total += layer_cost(driver.plan_, driver.layers_.at(linear->name));
      return total;
    }

    void observe(const Batch& /*batch*/, const Tensor& input) override {
      if (!needs_hessian()) columns.add(driver.job_.backend, input);
    }
    void merge() override { columns.merge(driver.job_.ranks); }

    void solve(const CalibrationStats& statistics, SweepQueue* queue) override {
      Job& job = driver.job_;
      const std::string& name = linears[0]->name;
      const Hessian* hessian = statistics.hessian;
      driver.require_finite(
          columns.finite() && (hessian == nullptr || hessian->finite(job.backend)), "inputs", name);
      PruningProblem problem{.name = name,
                             .options = driver.plan_.options,
                             .norms = norms_of(columns),
                             .statistics = statistics,
                             .queue = queue};
      for (const Linear* linear : linears) {
        problem.weights.push_back(std::get<Tensor>(linear->weight));
        problem.sparsities.push_back(driver.layers_.at(linear->name).sparsity);
      }
      const bool starved = driver.plan_.calibrates() && statistics.tokens == 0;
      for (size_t i = 0; starved && i < linears.size(); ++i)
        job.log.warn("No calibration token reached {}, so it is pruned by magnitude.",
                     linears[i]->name);
      results = (starved ? magnitude_pruner() : *driver.plan_.pruner)
                    .prune(job.backend, problem, job.log);
      Sweeper(job.backend, queue).then([this] { write(); });
    }

    void write() {
      for (size_t i = 0; i < results.size(); ++i)
        driver.write(driver.layers_.at(linears[i]->name), std::get<Tensor>(linears[i]->weight),
                     results[i]);
      if (!needs_hessian()) results.clear();
    }

    void share(int owner) override {
      results.resize(needs_hessian() ? linears.size() : 0);
      for (size_t i = 0; i < results.size(); ++i) {
        broadcast(driver.job_.backend, driver.job_.ranks, results[i], owner);
        linears[i]->weight = results[i];
      }
    }

    const PruneDriver& driver;
    std::vector<Linear*> linears;
    ColumnStats columns;
    std::vector<Tensor> results;
  };

  [[nodiscard]] Linear read(const Layer& layer) const {
    return {layer.name, layer.source.read(job_.backend, *source_.weights, 0, layer.source.rows())};
  }

  void write(const Layer& layer, const Tensor& original, const Tensor& weight) const {
    require_finite(!job_.backend.find_non_finite(weight), "pruned weights", layer.name);
    sink_(layer.tensor, 0, layer.transposed ? ops::transpose(job_.backend, weight) : weight);
    const Difference error = job_.backend.difference(original, weight);
    job_.journal.state().pruning_errors[layer.name] = {error.error, error.norm};
    job_.log.detail("{}: pruned to {}", layer.name, layer.sparsity.description());
  }

  void require_finite(bool finite, std::string_view what, const std::string& layer) const {
    if (finite) return;
    throw InputError("The {} of {} overflow. The model's weights are out of range.", what, layer);
  }

  std::map<size_t, Group> groups_of(Block& block) const {
    std::map<size_t, Group> groups;
    for (size_t i = 0; i < block.stages().size(); ++i) {
      std::vector<Linear*> linears;
      for (Linear& linear : block.stages()[i].linears) {
        if (layers_.contains(linear.name)) linears.push_back(&linear);
      }
      if (!linears.empty()) groups.try_emplace(i, *this, linears);
    }
    return groups;
  }

  // OWL (arXiv 2310.05175): a block with more outliers among its Wanda scores is pruned less.
  void share_by_outliers(SequentialCalibrator& walk, std::span<const Sample> rows) {
    std::vector<std::vector<std::string>> members;
    for (const BlockSpec& block : source_.model->spec().blocks) {
      std::vector<std::string> names;
      for (const LinearSpec& linear : block.linears()) {
        if (layers_.contains(linear.name)) names.push_back(linear.name);
      }
      if (!names.empty()) members.push_back(names);
    }
    std::vector<double>& outliers = job_.journal.state().measures["outliers"];
    Activations stream;
    walk.traverse(rows, {"outliers of block", {&stream}}, [&](Block& block) {
      std::map<size_t, Group> groups = groups_of(block);
      Block::Observer observer{.on_input =
                                   [&](size_t stage, const Tensor& input) {
                                     groups.at(stage).columns.add(job_.backend, input);
                                   },
                               .all_tokens = job_.experts_see_all_tokens};
      for (const auto& entry : groups) observer.stages.insert(entry.first);
      walk.pass(block, stream, true, cost::forward, &observer);
      std::vector<Tensor> scores;
      for (auto& [stage, group] : groups) {
        group.merge();
        for (const Linear* linear : group.linears) {
          require_finite(group.columns.finite(), "inputs", linear->name);
          scores.push_back(ops::scale(job_.backend, ops::to_float(job_.backend, linear->weight), {},
                                      norms_of(group.columns)));
        }
      }
      if (!scores.empty())
        outliers.push_back(outlier_share(job_.backend, scores, plan_.owl->multiple));
    });
    if (outliers.empty()) return;
    const std::vector<double> shifts = sparsity_shifts(outliers, plan_.owl->reach);
    std::string shares;
    for (size_t i = 0; i < outliers.size(); ++i) {
      const double share = layers_.at(members[i][0]).sparsity.share + shifts[i];
      if (share < 0 || share >= 1) {
        throw InputError("OWL gives the block of {} a sparsity of {:.3f}. Lower `owl_lmbda`.",
                         members[i][0], share);
      }
      for (const std::string& name : members[i]) layers_.at(name).sparsity.share = share;
      shares += fmt::format("{}{:.1f}%", i > 0 ? ", " : "", 100 * share);
    }
    job_.log.note("OWL prunes the blocks to {}.", shares);
  }

  Job& job_;
  const Source& source_;
  const Plan::Prune& plan_;
  const TensorSink& sink_;
  std::map<std::string, Layer> layers_;
};

}  // namespace

void prune_layers(Job& job, const Source& source, const Plan& plan,
                  std::span<const Sample> calibration, const TensorSink& sink) {
  PruneDriver driver(job, source, *plan.pruning, sink);
  plan.pruning->calibrates() ? driver.run(calibration, plan.walks_tower)
                             : driver.run_without_data();
}

double pruning_cost(const Source& source, const Plan::Prune& plan,
                    const std::vector<int64_t>& lengths) {
  double total = 0;
  for (const Layer& layer : plan.layers) total += layer_cost(plan, layer);
  if (!plan.calibrates()) return total;
  const DecoderSpec& spec = source.model->spec();
  const auto reach = static_cast<double>(reach_of(spec, plan));
  const double forwards = (takes_two_passes(plan) && !plan.uses_reference() ? reach - 1 : 0) +
                          (plan.owl ? static_cast<double>(spec.blocks.size()) : 0);
  for (const int64_t length : lengths)
    total += reach * observing_cost(plan)(spec.blocks.back(), length) +
             forwards * cost::forward(spec.blocks.back(), length);
  return total;
}

memory::MemoryEstimate pruning_memory(WorkSizes sizes, const Source& source,
                                      const Plan::Prune& plan,
                                      const std::vector<int64_t>& lengths) {
  return {working_memory(sizes, source, plan, lengths),
          plan.calibrates()
              ? memory::hidden(source.model->spec(), lengths, plan.uses_reference() ? 2 : 1)
              : 0};
}

}  // namespace burnish
