#include "pipeline/quantization/fisher_matrices.h"

#include "algorithms/stats/columns.h"
#include "base/error.h"
#include "model/layers/edits.h"
#include "model/sublayers/attention.h"

namespace burnish {
namespace {

// The layers whose output channels can correct each other's errors. Each has a mask of those
// channels, which is empty for all of them. The channels of v and of an MLP's first layers
// correlate only by noise, and smoothing may still rescale them. An expert sees too few tokens.
std::map<std::string, std::vector<float>> coupled_rows(const BlockSpec& block) {
  std::map<std::string, std::vector<float>> layers;
  for (const StageSpec& stage : block.stages()) {
    if (stage.writes_residual && stage.role == StageSpec::kPlain)
      layers[stage.linears[0].name] = {};
  }
  for (const AttentionSpec* attention : block.all<AttentionSpec>()) {
    for (const Columns& columns : {attention->queries, attention->keys}) {
      const LinearSpec& linear = attention->projections[columns.linear];
      std::vector<float>& wanted = layers[linear.name];
      wanted.resize(linear.outputs);
      for (const int32_t row : indices_in(columns.locate({0, columns.width()}))) wanted[row] = 1;
    }
  }
  return layers;
}

int64_t floats_of(const BlockSpec& block) {
  const auto coupled = coupled_rows(block);
  int64_t floats = 0;
  for (const LinearSpec& linear : block.linears())
    floats +=
        coupled.contains(linear.name) ? linear.outputs * Fisher::panel_rows(linear.outputs) : 0;
  return floats;
}

}  // namespace

FisherMatrices::FisherMatrices(Job& job, const Model& model, const QuantizationPlan& plan)
    : job_(job), model_(model) {
  std::map<std::string, std::vector<float>> coupled;
  for (const BlockSpec& block : model.spec().blocks) coupled.merge(coupled_rows(block));
  for (const Plan::Set& set : plan.sets) {
    for (const Plan::Layer& layer : set.layers) {
      if (!set.method || !set.method->algorithm->needs_fisher() || !coupled.contains(layer.name))
        continue;
      layers_[layer.name] = {std::move(coupled.at(layer.name)),
                             plan.transforms_at(layer.name, Location::kWeightOutput)};
    }
  }
}

void FisherMatrices::open(int64_t index) {
  for (const LinearSpec& linear : model_.spec().blocks[index].linears()) {
    if (!layers_.contains(linear.name)) continue;
    std::vector<Hessian>& panels = layers_.at(linear.name).fisher.panels;
    const int64_t size = Fisher::panel_rows(linear.outputs);
    for (int64_t first = 0; first < linear.outputs; first += size)
      panels.emplace_back(job_.backend, std::min(size, linear.outputs - first));
  }
}

// A few tokens carry most of the gradient, and would be too small a sample. Each token is therefore
// weighted by only the square root of its share.
void FisherMatrices::add_gradient(const std::string& layer, const Tensor& /*input*/,
                                  const Tensor& gradient) {
  if (!layers_.contains(layer)) return;
  auto& [rows, transforms, fisher] = layers_.at(layer);
  Backend& backend = job_.backend;
  Tensor stats = rows.empty() ? gradient : ops::scale(backend, gradient, {}, rows);
  stats = transform_values(backend, stats, transforms);
  std::vector<float> factors = mean_squares_of_rows(backend, stats);
  for (float& factor : factors) factor = std::isnormal(factor) ? std::pow(factor, -0.25F) : 0;
  stats = ops::scale(backend, stats, factors, {});
  const GroupShape panel{.columns = Fisher::panel_rows(stats.columns())};
  int64_t index = 0;
  for (Hessian& moment : fisher.panels)
    moment.add(backend.with_compute_type(ComputeType::kAny16Bit), panel.of(stats, 0, index++));
}

void FisherMatrices::close(int64_t index, Block& /*block*/) {
  for (const LinearSpec& linear : model_.spec().blocks[index].linears()) {
    if (!layers_.contains(linear.name)) continue;
    for (Hessian& moment : layers_.at(linear.name).fisher.panels)
      moment = Hessian(job_.activation_cache->put(moment.sum()));
  }
}

Fisher FisherMatrices::take(const std::string& layer) {
  auto entry = layers_.extract(layer);
  if (!entry) return {};
  for (Hessian& moment : entry.mapped().fisher.panels) {
    moment = Hessian(job_.backend.upload(moment.sum()));
    moment.merge(job_.backend, job_.ranks, Transport::kEveryone);
    if (!moment.finite(job_.backend))
      throw InputError("The gradients of {} overflow. The model's weights are out of range.",
                       layer);
  }
  return std::move(entry.mapped().fisher);
}

memory::MemoryEstimate FisherMatrices::memory(const Model& model) {
  const int64_t floats = sum_over(model.spec().blocks, floats_of);
  return {memory::kFloat * floats_of(model.spec().largest_block()), memory::kFloat * floats};
}

}  // namespace burnish
