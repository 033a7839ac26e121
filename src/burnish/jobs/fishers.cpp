#include "jobs/fishers.h"

#include "base/error.h"
#include "nn/edits.h"
#include "stats/columns.h"

namespace burnish {
namespace {

// The layers whose rows can make up for each other, each with a 1 for those rows, or with nothing
// for all. Between the rows of values, or of an MLP's first layers, there is only noise to be
// measured, and smoothing may yet rescale them. An expert sees too few tokens.
std::map<std::string, std::vector<float>> coupled_rows(const BlockSpec& block) {
  std::map<std::string, std::vector<float>> layers;
  for (const StageSpec& stage : block.stages()) {
    if (stage.writes_stream && stage.role == StageSpec::kPlain) layers[stage.linears[0].name] = {};
  }
  const AttentionSpec& attention = *block.attention;
  for (const Columns& columns : {attention.queries, attention.keys}) {
    const LinearSpec& linear = attention.projections[columns.linear];
    std::vector<float>& wanted = layers[linear.name];
    wanted.resize(linear.outputs);
    for (const int32_t row : indices_in(columns.places({0, columns.width()}))) wanted[row] = 1;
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

Fishers::Fishers(Job& job, const Model& model, const Plan& plan, std::span<const TokenRow> rows,
                 uint64_t seed)
    : job_(job), model_(model), plan_(plan) {
  for (const Plan::Set& set : plan.sets) {
    for (const Plan::Layer& layer : set.layers) {
      if (set.method->algorithm->senses) sensed_.insert(layer.name);
    }
  }
  job.log.begin("measuring gradients");
  BackwardWalk(job, model).run(rows, seed, *this);
}

void Fishers::open(int64_t index, Block& block) {
  const auto coupled = coupled_rows(model_.spec().blocks[index]);
  for (Stage& stage : block.stages()) {
    for (Linear& linear : stage.linears) {
      if (!sensed_.contains(linear.name) || !coupled.contains(linear.name)) continue;
      const int64_t outputs = output_width(linear.weight);
      const int64_t size = Fisher::panel_rows(outputs);
      for (int64_t first = 0; first < outputs; first += size)
        fishers_[linear.name].panels.emplace_back(job_.backend, std::min(size, outputs - first));
      linear.listener = [this, name = linear.name, wanted = coupled.at(linear.name)](
                            const Tensor& /*input*/, const Tensor& gradient) {
        hear(name, wanted, gradient);
      };
    }
  }
}

// A few tokens have most of the gradient, and so few samples would not do. So each counts only by
// the root of its share.
void Fishers::hear(const std::string& layer, std::span<const float> wanted, Tensor gradient) {
  Backend& backend = job_.backend;
  if (!wanted.empty()) gradient = ops::scale(backend, gradient, {}, wanted);
  gradient = turn_values(backend, gradient, plan_.turns_at(layer, Location::kWeightOutput));
  std::vector<float> factors = mean_squares_of_rows(backend, gradient);
  for (float& factor : factors) factor = std::isnormal(factor) ? std::pow(factor, -0.25F) : 0;
  gradient = ops::scale(backend, gradient, factors, {});
  const Extent panel{.columns = Fisher::panel_rows(gradient.columns())};
  int64_t index = 0;
  for (Hessian& moment : fishers_[layer].panels)
    moment.add(backend.approximate(), panel.of(gradient, 0, index++));
}

void Fishers::close(int64_t index) {
  for (const LinearSpec& linear : model_.spec().blocks[index].linears()) {
    if (!fishers_.contains(linear.name)) continue;
    for (Hessian& moment : fishers_[linear.name].panels)
      moment = Hessian(job_.shelf->put(moment.sum()));
  }
}

Fisher Fishers::take(const std::string& layer) {
  auto entry = fishers_.extract(layer);
  if (!entry) return {};
  for (Hessian& moment : entry.mapped().panels) {
    moment = Hessian(job_.backend.upload(moment.sum()));
    moment.merge(job_.backend, job_.ranks, Transport::kEveryone);
    if (!moment.finite(job_.backend))
      throw InputError("The gradients of {} overflow. The model's weights are out of range.",
                       layer);
  }
  return std::move(entry.mapped());
}

memory::Footprint Fishers::memory(WorkSizes sizes, const Model& model,
                                  const std::vector<int64_t>& lengths, int ranks) {
  auto [working, waiting] = BackwardWalk::memory(
      sizes, model, lengths, ranks, memory::kFloat * floats_of(model.spec().largest_block()));
  // Every rank has its own.
  for (const BlockSpec& block : model.spec().blocks)
    waiting += ranks * memory::kFloat * floats_of(block);
  return {working, waiting};
}

}  // namespace burnish
