#include "model/cost.h"

#include <algorithm>

namespace burnish::cost {
namespace {

// Attention and decoding reach a smaller share of the processor's peak than a large product.
constexpr double kAttentionFactor = 1.5;
constexpr double kDecodedWeight = 30;
constexpr double kCachedValue = 80;
constexpr double kScoredLogit = 150;

double weights(const std::vector<LinearSpec>& layers) {
  return static_cast<double>(weight_count(layers));
}

double weights(const MlpSpec& mlp) { return weights(mlp.projections) + weights({mlp.output}); }

// Those that one token meets.
double active_weights(const BlockSpec& block) {
  if (block.projector) return weights(block.projector->layers);
  double total = block.mlp ? weights(*block.mlp) : 0;
  if (const auto& experts = block.experts; experts && !experts->experts.empty())
    total += static_cast<double>(experts->rule.chosen) * weights(experts->experts[0]);
  if (const auto& net = block.delta_net)
    return total + weights(net->projections) + weights({net->output});
  return total + weights(block.attention->projections) + weights({block.attention->output});
}

// The numbers in so many keys, as far as a query sees them, or in the state that stands for them.
double remembered(const BlockSpec& block, int64_t keys, int64_t AttentionShape::*heads) {
  if (const auto& net = block.delta_net)
    return static_cast<double>(net->shape.value_heads * net->shape.key_dim * net->shape.value_dim);
  if (!block.attention) return 0;
  const AttentionShape& shape = block.attention->shape;
  return static_cast<double>(shape.*heads * shape.head_dim *
                             (shape.window > 0 ? std::min(keys, shape.window) : keys));
}

}  // namespace

double reading(const std::vector<LinearSpec>& layers) { return 2 * kByteCost * weights(layers); }

double forward(const BlockSpec& block, int64_t length) {
  const bool open = block.attention && block.attention->scope == Scope::kImage;
  const double attention =
      4 * remembered(block, open ? length : length / 2, &AttentionShape::heads);
  return static_cast<double>(length) * (2 * active_weights(block) + kAttentionFactor * attention);
}

double seeing(const DecoderSpec& model, const std::vector<int64_t>& patches) {
  double total = 0;
  for (const int64_t count : patches) {
    for (const BlockSpec& block : model.tower->blocks) total += forward(block, count);
  }
  return total;
}

double observing(const BlockSpec& block, int64_t length) {
  const std::vector<StageSpec> stages = block.stages();
  double each_token = -2 * weights(stages.back().linears);
  for (size_t i = 0; i < stages.size(); ++i) {
    const auto inputs = static_cast<double>(stages[i].linears[0].inputs);
    if (stages[i].input == i) each_token += inputs * inputs;
    if (stages[i].role == StageSpec::kExpert && stages[i].reads_stream)
      each_token += 2 * weights(stages[i].linears);
  }
  return forward(block, length) + static_cast<double>(length) * each_token;
}

double reference_pass(const BlockSpec& block, int64_t length) {
  return 2 * observing(block, length) + 1.5 * forward(block, length);
}

double solving(const std::vector<LinearSpec>& stage) {
  const auto columns = static_cast<double>(stage[0].inputs);
  return columns * (columns * columns / 3 + weights(stage)) + 2 * reading(stage);
}

double searching(const std::vector<LinearSpec>& stage, int64_t ranges) {
  return kTrial * static_cast<double>(ranges) * weights(stage);
}

double trying(const std::vector<LinearSpec>& stage) {
  return static_cast<double>(stage[0].inputs) * weights(stage) + 2 * reading(stage);
}

double editing(const BlockSpec& block) { return 4 * reading(block.linears()); }

double scoring(const DecoderSpec& model, int64_t tokens) {
  return static_cast<double>(tokens) *
         (2 * weights({model.head}) + kScoredLogit * static_cast<double>(model.vocabulary));
}

double decoding(const DecoderSpec& model, int64_t rows, int64_t length) {
  double total = scoring(model, rows) + kDecodedWeight * weights({model.head});
  for (const BlockSpec& block : model.blocks) {
    total += (kDecodedWeight + 2 * static_cast<double>(rows)) * active_weights(block);
    total += kCachedValue * static_cast<double>(2 * rows) *
             remembered(block, length, &AttentionShape::kv_heads);
  }
  return total;
}

}  // namespace burnish::cost
