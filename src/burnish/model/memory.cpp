#include "model/memory.h"

#include <algorithm>
#include <numeric>

#include "base/threads.h"
#include "quant/weights/expert_stacks.h"

namespace burnish::memory {

// A tensor that stacks experts is planned and written as one or two layers for each expert.
int64_t headers(const Checkpoint& checkpoint) {
  int64_t count = 0;
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    const bool stacks = is_expert(tensor.name) && tensor.shape.size() > 2 && tensor.bytes() > 0;
    count +=
        stacks ? tensor.shape[0] * (tensor.name.find("gate_up") != std::string::npos ? 2 : 1) : 1;
  }
  return count << 14;
}

int64_t weights(const Model& model) {
  const Ranks* ranks = model.parameters().ranks();
  return model.checkpoint().file_bytes() / (ranks != nullptr ? ranks->count() : 1);
}

int64_t decoding(const DecoderSpec& model, int64_t length) {
  int64_t values = model.vocabulary;
  for (const BlockSpec& block : model.blocks) values += block.cost(length).cache_floats;
  return kFloat * values;
}

// Each thread holds its slab four times: as read, transposed, as codes and packed. Slabs of the
// usual size are already counted in each thread's own allowance.
int64_t slabs(const Slice& matrix, int64_t unit) {
  const int64_t elements = std::min(unit, matrix.rows()) * matrix.columns();
  if (elements <= WorkSizes().slab_elements) return 0;
  return thread_count() * elements * (2 * size_of(matrix.weight().dtype) + 2);
}

int64_t hidden(const DecoderSpec& model, const std::vector<int64_t>& lengths, int64_t copies) {
  const int64_t tokens = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  const int64_t shared = sum_over(model.shared_tensors(), &NamedWidths::value_type::second);
  return kFloat * tokens * (copies * (model.residual_width() + shared) + model.rotation_width());
}

int64_t batch_tokens(WorkSizes sizes, const std::vector<int64_t>& lengths) {
  return std::max(std::min(sizes.batch_tokens, std::reduce(lengths.begin(), lengths.end())),
                  *std::max_element(lengths.begin(), lengths.end()));
}

int64_t forward(WorkSizes sizes, const BlockSpec& block, const std::vector<int64_t>& lengths) {
  if (lengths.empty()) return 0;
  const int64_t tokens = batch_tokens(sizes, lengths);
  return kFloat * tokens * block.cost(tokens).activation_floats;
}

int64_t taped_experts(WorkSizes sizes, const BlockSpec& block,
                      const std::vector<int64_t>& lengths) {
  if (lengths.empty()) return 0;
  const int64_t tokens = batch_tokens(sizes, lengths);
  return kFloat * tokens * block.cost(tokens).taped_expert_floats;
}

int64_t loaded(WorkSizes sizes, const Model& model, const std::vector<int64_t>& lengths) {
  int64_t most = 0;
  for (const BlockSpec& block : model.spec().blocks) {
    const std::vector<LinearSpec> linears = block.linears();
    const int64_t stored = size_of(model.parameters().weight_type(linears.back().name));
    most = std::max(most, stored * weight_count(linears) + forward(sizes, block, lengths));
  }
  return most;
}

MemoryEstimate images(WorkSizes sizes, const Model& model, const std::vector<int64_t>& patches,
                      bool calibrated) {
  if (patches.empty()) return {};
  const Tower& tower = *model.spec().tower;
  const int64_t all = std::reduce(patches.begin(), patches.end());
  const int64_t largest = *std::max_element(patches.begin(), patches.end());
  const int64_t patch = kFloat * (tower.width + tower.rotation_width);
  // A projector that merges several patches into one token divides the number of rows.
  const BlockSpec& last = tower.blocks.back();
  const int64_t merged = last.is_projector() && !tower.uses_cross_attention
                             ? last.linears()[0].inputs / tower.width
                             : 1;
  const int64_t group = calibrated ? 0 : std::min(all, Model::tower_group_patches(sizes) + largest);
  return {group * patch + forward(sizes, tower.blocks[0], {largest}),
          (calibrated ? all * patch : 0) + kFloat * (all / merged) * model.spec().width};
}

int64_t sweep(WorkSizes sizes, const std::vector<LinearSpec>& stage) {
  const int64_t slab = std::min(sizes.sweep_rows, stage[0].outputs) * stage[0].inputs;
  // For its matrix products, each thread packs its own strip of the Cholesky factor. A row of the
  // strip is at most as long as the deepest padded step in backend/cpu/products.cpp.
  const int64_t half = stage[0].inputs / 2;
  const int64_t strips = std::min(sizes.sweep_slabs, ceil_div(stage[0].outputs, 64));
  return 2 * weight_count(stage) +
         kFloat * (3 * slab + strips * half * std::min<int64_t>(half, 656));
}

// The queue holds weights, corrections and results. The last weight to join may exceed its limit.
int64_t queued_sweeps(WorkSizes sizes, const BlockSpec& block) {
  const int64_t most = sizes.queued_elements + sizes.queued_weight_elements();
  return 3 * kFloat * std::min(most, 2 * weight_count(block.linears()));
}

}  // namespace burnish::memory
