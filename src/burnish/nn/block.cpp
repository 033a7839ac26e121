#include "nn/block.h"

namespace burnish {
namespace {

void project(Engine engine, const Stage& stage, const Tensor& input, Flow& flow) {
  flow.outputs.clear();
  for (const Linear& linear : stage.linears) flow.outputs.push_back(linear(engine, input));
}

}  // namespace

Block::Block(Backend& backend, const Parameters& parameters, const BlockSpec& spec, int64_t index)
    : stages_(attention_stages(backend, parameters, spec.attention, index)) {
  for (Stage& stage : mlp_stages(backend, parameters, spec.mlp))
    stages_.push_back(std::move(stage));
}

Tensor Block::reach_last_input(Engine engine, const Batch& batch, Flow& flow,
                               const Observer& observer) const {
  for (size_t i = 0;; ++i) {
    Tensor input = stages_[i].prepare({engine, batch}, flow);
    if (observer) observer(i, input);
    if (i + 1 == stages_.size()) return input;
    project(engine, stages_[i], input, flow);
  }
}

void Block::forward(Engine engine, Batch& batch, const Observer& observer) const {
  Flow flow{batch.hidden};
  const Tensor input = reach_last_input({engine.backend, engine.tape}, batch, flow, observer);
  project(engine, stages_.back(), input, flow);
  batch.hidden = flow.settle(engine);
}

void Block::observe(Backend& backend, const Batch& batch, const Observer& observer) const {
  Flow flow{batch.hidden};
  reach_last_input(backend, batch, flow, observer);
}

}  // namespace burnish
