#include "jobs/memory.h"

#include <algorithm>
#include <numeric>

#include "base/threads.h"
#include "tensor/buffer_pool.h"

namespace burnish::memory {

int64_t base() { return (10 + 3 * int64_t{thread_count()}) << 20; }

int64_t pooled(int64_t bytes) { return bytes + std::min(bytes, BufferPool::kSlackBytes); }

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
  const MlpSpec& mlp = block.mlp ? *block.mlp : block.experts->experts[0];
  const int64_t widths = 6 + (block.experts ? block.experts->rule.chosen : 0);
  return kFloat * tokens * ((mlp.up ? 3 : 2) * mlp.output.inputs + widths * mlp.output.outputs);
}

int64_t loaded(WorkSizes sizes, const Model& model, const std::vector<int64_t>& lengths) {
  const BlockSpec& block = model.spec().largest_block();
  const std::vector<LinearSpec> linears = block.linears();
  return size_of(model.parameters().weight_type(linears.back().name)) * weight_count(linears) +
         forward(sizes, block, lengths);
}

int64_t images(WorkSizes sizes, const Model& model, const std::vector<int64_t>& patches,
               bool walked) {
  if (patches.empty()) return 0;
  const Tower& tower = *model.spec().tower;
  const int64_t all = std::reduce(patches.begin(), patches.end());
  const int64_t largest = *std::max_element(patches.begin(), patches.end());
  const int64_t at_once = walked ? all : std::min(all, Model::wave_patches(sizes) + largest);
  // A projector that takes several patches at once gives so many fewer rows.
  const BlockSpec& last = tower.blocks.back();
  const int64_t merged =
      last.projector && !tower.crosses ? last.projector->layers[0].inputs / tower.width : 1;
  return kFloat *
             (at_once * (tower.width + tower.rotation_width) + all / merged * model.spec().width) +
         forward(sizes, tower.blocks[0], {largest});
}

int64_t sweep(WorkSizes sizes, const std::vector<LinearSpec>& stage) {
  const int64_t slab = std::min(sizes.sweep_rows, stage[0].outputs) * stage[0].inputs;
  return 2 * weight_count(stage) + 3 * kFloat * slab;
}

}  // namespace burnish::memory
