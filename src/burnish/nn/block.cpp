#include "nn/block.h"

namespace burnish {
namespace {

void project(Backend& backend, const Stage& stage, const Tensor& input, Flow& flow) {
  flow.outputs.clear();
  for (const Linear& linear : stage.linears) flow.outputs.push_back(linear(backend, input));
}

}  // namespace

Block::Block(Backend& backend, const Parameters& parameters, const BlockSpec& spec, int64_t index)
    : stages_(attention_stages(backend, parameters, spec.attention, index)) {
  for (Stage& stage : mlp_stages(backend, parameters, spec.mlp))
    stages_.push_back(std::move(stage));
}

void Block::forward(Backend& backend, Batch& batch, const Observer& observer) const {
  Flow flow{batch.hidden};
  for (size_t i = 0; i < stages_.size(); ++i) {
    const Tensor input = stages_[i].prepare({backend, batch}, flow);
    if (observer) observer(i, input);
    project(backend, stages_[i], input, flow);
  }
  batch.hidden = flow.settle(backend);
}

void Block::observe(Backend& backend, const Batch& batch, const Observer& observer) const {
  Flow flow{batch.hidden};
  for (size_t i = 0; i < stages_.size(); ++i) {
    const Tensor input = stages_[i].prepare({backend, batch}, flow);
    observer(i, input);
    if (i + 1 < stages_.size()) project(backend, stages_[i], input, flow);
  }
}

}  // namespace burnish
