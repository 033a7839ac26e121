#include "jobs/prune_driver.h"

#include <numeric>

#include "base/error.h"
#include "jobs/block_walk.h"
#include "jobs/memory.h"
#include "jobs/passes.h"
#include "ops/sparse.h"
#include "stats/columns.h"

namespace burnish {
namespace {

using Layer = Plan::PrunedLayer;

int64_t elements_of(const Layer& layer) { return layer.source.rows() * layer.source.columns(); }

double layer_cost(const Plan::Prune& plan, const Layer& layer) {
  if (plan.pruner->needs != Pruner::kHessian) return 2 * pass_cost(elements_of(layer));
  return cost::solving({{layer.name, layer.source.columns(), layer.source.rows()}});
}

// Column norms hardly depend on whether earlier blocks are pruned, so the pass that observes a
// dense block also hands its output on. A sweep makes up for its inputs, and needs the pruned ones.
bool takes_two_passes(const Plan::Prune& plan) { return plan.pruner->needs == Pruner::kHessian; }

BlockWalk::PassCost observing_cost(const Plan::Prune& plan) {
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
  const bool sweeps = plan.pruner->needs == Pruner::kHessian;
  int64_t working = 0;
  for (const Layer& layer : plan.layers) {
    const int64_t factor = sweeps ? layer.source.columns() * layer.source.columns() : 0;
    working = std::max(working, memory::kFloat * (4 * elements_of(layer) + factor));
  }
  if (!plan.calibrates()) return working;
  const BlockSpec& block = source.model->spec().blocks[0];
  int64_t held = size_of(plan.layers[0].source.weight().dtype) * weight_count(block.linears());
  for (const auto& stage : block.stages())
    held += sweeps ? memory::kFloat * stage[0].inputs * stage[0].inputs : 0;
  return held + std::max(working, memory::forward(sizes, block, lengths));
}

std::vector<float> norms_of(const ColumnStats& columns) {
  std::vector<float> norms = columns.mean_squares();
  for (float& norm : norms) norm = std::sqrt(norm);
  return norms;
}

// The share of some scores that exceed `multiple` times their mean.
double outlier_share(Backend& backend, const std::vector<Tensor>& scores, double multiple) {
  double total = 0;
  int64_t count = 0;
  for (const Tensor& x : scores) {
    const Tensor sums = ops::summarize_columns(backend, x).host();
    total = std::accumulate(sums.row<float>(kMagnitudes),
                            sums.row<float>(kMagnitudes) + x.columns(), total);
    count += element_count(x.shape());
  }
  if (total == 0) return 0;
  // On a grid with steps of twice the bound, just those beyond it do not round to zero.
  const Tensor step(DType::kF32, {1, 1});
  *step.row<float>(0) = static_cast<float>(2 * multiple * total / static_cast<double>(count));
  int64_t outliers = 0;
  for (const Tensor& x : scores)
    outliers += ops::count_nonzeros(backend, ops::encode(backend, x, {{}, {}, step}));
  return static_cast<double>(outliers) / static_cast<double>(count);
}

class Driver {
 public:
  Driver(Job& job, const Source& source, const Plan::Prune& plan, const TensorSink& sink)
      : job_(job), source_(source), plan_(plan), sink_(sink) {
    for (const Layer& layer : plan.layers) layers_.emplace(layer.name, layer);
  }

  void run_without_data() {
    job_.log.begin("pruning");
    for (const Layer& layer : plan_.layers) {
      Linear linear = read(layer);
      Group{{&linear}}.prune(*this);
    }
  }

  void run(std::span<const TokenRow> rows) {
    const Model& model = *source_.model;
    BlockWalk walk(job_, model);
    const int64_t working = working_memory(job_.backend.sizes(), source_, plan_, lengths_of(rows));
    if (plan_.owl) share_by_outliers(walk, walk.embed(rows, working));
    Stream stream = walk.embed(rows, working);
    const int64_t reach = reach_of(model.spec(), plan_);
    walk.for_each_block("pruning block", [&](Block& block) {
      std::vector<Group> groups = groups_of(block);
      const bool hands_on = walk.index() + 1 < reach;
      const bool twice = takes_two_passes(plan_);
      const auto is_pruned = [](const Group& group) { return !group.linears.empty(); };
      if ((hands_on && !twice) || std::any_of(groups.begin(), groups.end(), is_pruned)) {
        walk.pass(block, stream, hands_on && !twice, observing_cost(plan_),
                  [&](const Batch& /*batch*/, size_t stage, const Tensor& input) {
                    groups[stage].observe(job_.backend, plan_.pruner->needs, input);
                  });
      }
      for (Group& group : groups) group.prune(*this);
      if (hands_on && twice) walk.pass(block, stream, true, cost::forward, nullptr);
    });
    if (reach <= model.block_count()) return;
    job_.log.begin("pruning the head");
    const Norm norm = model.parameters().norm(job_.backend, model.spec().final_norm);
    Linear head = read(layers_.at(model.spec().head.name));
    Group group{{&head}};
    for (const Batch& batch : stream) {
      group.observe(job_.backend, plan_.pruner->needs, norm(job_.backend, batch.hidden));
      job_.backend.wait();
    }
    group.prune(*this);
  }

 private:
  // The layers of one stage that are pruned, and what has been seen of their input.
  struct Group {
    void observe(Backend& backend, Pruner::Needs needs, const Tensor& input) {
      if (linears.empty()) return;
      if (needs == Pruner::kNorms) return columns.add(backend, input);
      if (!hessian) hessian.emplace(backend, input.columns());
      hessian->add(backend.approximate(), input);
    }

    void prune(const Driver& driver) {
      if (linears.empty()) return;
      Job& job = driver.job_;
      const std::optional<Hessian> seen = std::exchange(hessian, std::nullopt);
      driver.require_finite(columns.finite() && (!seen || seen->finite(job.backend)), "inputs",
                            linears[0]->name);
      PruningProblem problem{.name = linears[0]->name,
                             .options = driver.plan_.options,
                             .norms = norms_of(columns),
                             .hessian = seen ? &*seen : nullptr};
      for (const Linear* linear : linears) {
        problem.weights.push_back(std::get<Tensor>(linear->weight));
        problem.sparsities.push_back(driver.layers_.at(linear->name).sparsity);
      }
      const std::vector<Tensor> results = driver.plan_.pruner->prune(job.backend, problem, job.log);
      for (size_t i = 0; i < results.size(); ++i) {
        driver.write(driver.layers_.at(linears[i]->name), results[i]);
        linears[i]->weight = results[i];
      }
    }

    std::vector<Linear*> linears;
    ColumnStats columns;
    std::optional<Hessian> hessian;
  };

  [[nodiscard]] Linear read(const Layer& layer) const {
    return {layer.name, layer.source.read(job_.backend, *source_.weights, 0, layer.source.rows())};
  }

  void write(const Layer& layer, const Tensor& weight) const {
    require_finite(!job_.backend.find_non_finite(weight), "pruned weights", layer.name);
    sink_(layer.tensor, 0, layer.transposed ? ops::transpose(job_.backend, weight) : weight);
    job_.log.detail("{}: pruned to {}", layer.name, layer.sparsity.description());
    job_.log.advance(layer_cost(plan_, layer));
  }

  void require_finite(bool finite, std::string_view what, const std::string& layer) const {
    if (finite) return;
    throw InputError("The {} of {} overflow. The model's weights are out of range.", what, layer);
  }

  std::vector<Group> groups_of(Block& block) const {
    std::vector<Group> groups;
    for (Stage& stage : block.stages()) {
      Group& group = groups.emplace_back();
      for (Linear& linear : stage.linears) {
        if (layers_.contains(linear.name)) group.linears.push_back(&linear);
      }
    }
    return groups;
  }

  // OWL (arXiv 2310.05175): a block with more outliers among its Wanda scores is pruned less.
  void share_by_outliers(BlockWalk& walk, Stream stream) {
    std::vector<double> outliers;
    std::vector<std::vector<std::string>> members;
    walk.for_each_block("outliers of block", [&](Block& block) {
      std::vector<Group> groups = groups_of(block);
      walk.pass(block, stream, true, cost::forward,
                [&](const Batch& /*batch*/, size_t stage, const Tensor& input) {
                  groups[stage].observe(job_.backend, Pruner::kNorms, input);
                });
      std::vector<Tensor> scores;
      std::vector<std::string> names;
      for (const Group& group : groups) {
        for (const Linear* linear : group.linears) {
          require_finite(group.columns.finite(), "inputs", linear->name);
          scores.push_back(ops::scale(job_.backend, ops::to_float(job_.backend, linear->weight), {},
                                      norms_of(group.columns)));
          names.push_back(linear->name);
        }
      }
      if (names.empty()) return;
      outliers.push_back(outlier_share(job_.backend, scores, plan_.owl->multiple));
      members.push_back(names);
    });
    if (outliers.empty()) return;
    const auto [least, most] = std::minmax_element(outliers.begin(), outliers.end());
    const double slope = *most > *least ? 2 * plan_.owl->reach / (*most - *least) : 0;
    const double mean =
        std::reduce(outliers.begin(), outliers.end()) / static_cast<double>(outliers.size());
    std::string shares;
    for (size_t i = 0; i < outliers.size(); ++i) {
      const double share = layers_.at(members[i][0]).sparsity.share - slope * (outliers[i] - mean);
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

void prune_layers(Job& job, const Source& source, const Plan::Prune& plan,
                  std::span<const TokenRow> calibration, const TensorSink& sink) {
  Driver driver(job, source, plan, sink);
  plan.calibrates() ? driver.run(calibration) : driver.run_without_data();
}

double pruning_cost(const Source& source, const Plan::Prune& plan,
                    const std::vector<int64_t>& lengths) {
  double total = 0;
  for (const Layer& layer : plan.layers) total += layer_cost(plan, layer);
  if (!plan.calibrates()) return total;
  const DecoderSpec& spec = source.model->spec();
  const auto reach = static_cast<double>(reach_of(spec, plan));
  const double forwards = (takes_two_passes(plan) ? reach - 1 : 0) +
                          (plan.owl ? static_cast<double>(spec.blocks.size()) : 0);
  for (const int64_t length : lengths)
    total += reach * observing_cost(plan)(spec.blocks[0], length) +
             forwards * cost::forward(spec.blocks[0], length);
  return total;
}

int64_t pruning_memory(WorkSizes sizes, const Source& source, const Plan::Prune& plan,
                       const std::vector<int64_t>& lengths) {
  return working_memory(sizes, source, plan, lengths) +
         (plan.calibrates() ? memory::hidden(source.model->spec(), lengths, 1) : 0);
}

}  // namespace burnish
