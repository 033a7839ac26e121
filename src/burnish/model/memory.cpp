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
  for (const BlockSpec& block : model.blocks) {
    if (const auto& net = block.delta_net) values += net->output.inputs * net->shape.key_dim;
    if (const auto& attention = block.attention) {
      const AttentionShape shape = attention->own_shape();
      values += 2 * length * shape.kv_heads * shape.head_dim;
    }
  }
  return kFloat * values;
}

// Read, transposed, as codes and packed. The usual ones count as the threads' own.
int64_t slabs(const Slice& matrix, int64_t unit) {
  const int64_t elements = std::min(unit, matrix.rows()) * matrix.columns();
  if (elements <= WorkSizes().slab_elements) return 0;
  return thread_count() * elements * (2 * size_of(matrix.weight().dtype) + 2);
}

int64_t hidden(const DecoderSpec& model, const std::vector<int64_t>& lengths, int64_t copies) {
  const int64_t tokens = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  return kFloat * tokens * (copies * model.width + model.rotation_width());
}

int64_t batch_tokens(WorkSizes sizes, const std::vector<int64_t>& lengths) {
  return std::max(std::min(sizes.batch_tokens, std::reduce(lengths.begin(), lengths.end())),
                  *std::max_element(lengths.begin(), lengths.end()));
}

int64_t forward(WorkSizes sizes, const BlockSpec& block, const std::vector<int64_t>& lengths) {
  if (lengths.empty()) return 0;
  const int64_t tokens = batch_tokens(sizes, lengths);
  const auto floats_in = [](const MlpSpec& mlp) {
    return (mlp.up ? 3 : 2) * mlp.output.inputs + 6 * mlp.output.outputs;
  };
  int64_t floats = block.mlp ? floats_in(*block.mlp) : 0;
  if (const std::optional<ExpertsSpec>& experts = block.experts) {
    // Each token also has the router's logits and scores, and the outputs of its chosen experts.
    floats = std::max(floats, floats_in(experts->experts[0])) + 2 * experts->router.outputs +
             experts->rule.chosen * experts->router.inputs;
  }
  return kFloat * tokens * floats;
}

// Each has its input and its inner activations. `forward` counts its output.
int64_t taped_experts(WorkSizes sizes, const BlockSpec& block,
                      const std::vector<int64_t>& lengths) {
  if (!block.experts || lengths.empty()) return 0;
  const MlpSpec& expert = block.experts->experts[0];
  const int64_t inner = expert.up_activation.kind == Activation::kIdentity ? 3 : 4;
  return kFloat * batch_tokens(sizes, lengths) * block.experts->rule.chosen *
         (inner * expert.output.inputs + expert.output.outputs);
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
                      bool walked) {
  if (patches.empty()) return {};
  const Tower& tower = *model.spec().tower;
  const int64_t all = std::reduce(patches.begin(), patches.end());
  const int64_t largest = *std::max_element(patches.begin(), patches.end());
  const int64_t patch = kFloat * (tower.width + tower.rotation_width);
  // A projector that takes several patches at once gives so many fewer rows.
  const BlockSpec& last = tower.blocks.back();
  const int64_t merged =
      last.projector && !tower.crosses ? last.projector->layers[0].inputs / tower.width : 1;
  const int64_t wave = walked ? 0 : std::min(all, Model::wave_patches(sizes) + largest);
  return {wave * patch + forward(sizes, tower.blocks[0], {largest}),
          (walked ? all * patch : 0) + kFloat * (all / merged) * model.spec().width};
}

int64_t sweep(WorkSizes sizes, const std::vector<LinearSpec>& stage) {
  const int64_t slab = std::min(sizes.sweep_rows, stage[0].outputs) * stage[0].inputs;
  // Each thread's products lay out a strip of the factor for themselves, whose rows are at most as
  // long as backend/cpu/products.cpp pads its deepest step.
  const int64_t half = stage[0].inputs / 2;
  const int64_t strips = std::min(sizes.sweep_slabs, ceil_div(stage[0].outputs, 64));
  return 2 * weight_count(stage) +
         kFloat * (3 * slab + strips * half * std::min<int64_t>(half, 656));
}

// Weights, corrections and results. The last to join may overfill the queue.
int64_t queued_sweeps(WorkSizes sizes, const BlockSpec& block) {
  const int64_t most = sizes.queued_elements + sizes.queued_weight_elements();
  return 3 * kFloat * std::min(most, 2 * weight_count(block.linears()));
}

}  // namespace burnish::memory
