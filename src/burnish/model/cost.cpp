#include "model/cost.h"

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

}  // namespace

double reading(const std::vector<LinearSpec>& layers) { return 2 * kByteCost * weights(layers); }

double forward(const BlockSpec& block, int64_t length) {
  const SublayerCost cost = block.cost(length);
  const auto attention = static_cast<double>(4 * cost.prefill_keys);
  return static_cast<double>(length) *
         (static_cast<double>(2 * cost.active_weights) + kAttentionFactor * attention);
}

double vision_tower(const DecoderSpec& model, const std::vector<int64_t>& patches) {
  double total = 0;
  for (const int64_t count : patches) {
    for (const BlockSpec& block : model.tower->blocks) total += forward(block, count);
  }
  return total;
}

double hessian_pass(const BlockSpec& block, int64_t length) {
  const std::vector<StageSpec> stages = block.stages();
  double per_token = -2 * weights(stages.back().linears);
  for (size_t i = 0; i < stages.size(); ++i) {
    const auto inputs = static_cast<double>(stages[i].linears[0].inputs);
    if (stages[i].input == i) per_token += inputs * inputs;
    if (stages[i].role == StageSpec::kExpert && !stages[i].writes_residual)
      per_token += 2 * weights(stages[i].linears);
  }
  return forward(block, length) + static_cast<double>(length) * per_token;
}

double reference_pass(const BlockSpec& block, int64_t length) {
  return 2 * hessian_pass(block, length) + 1.5 * forward(block, length);
}

double solving(const std::vector<LinearSpec>& stage) {
  const auto columns = static_cast<double>(stage[0].inputs);
  return columns * (columns * columns / 3 + weights(stage)) + 2 * reading(stage);
}

double searching(const std::vector<LinearSpec>& stage, int64_t ranges) {
  return kTrial * static_cast<double>(ranges) * weights(stage);
}

double trial_quantization(const std::vector<LinearSpec>& stage) {
  return static_cast<double>(stage[0].inputs) * weights(stage) + 2 * reading(stage);
}

double editing(const BlockSpec& block) { return 4 * reading(block.linears()); }

double scoring(const DecoderSpec& model, int64_t tokens) {
  return static_cast<double>(tokens) *
         (2 * weights({model.head}) + kScoredLogit * static_cast<double>(model.vocabulary));
}

double decoding(const DecoderSpec& model, int64_t samples, int64_t length) {
  double total = scoring(model, samples) + kDecodedWeight * weights({model.head});
  for (const BlockSpec& block : model.blocks) {
    const SublayerCost cost = block.cost(length);
    total += (kDecodedWeight + 2 * static_cast<double>(samples)) *
             static_cast<double>(cost.active_weights);
    total +=
        kCachedValue * static_cast<double>(2 * samples) * static_cast<double>(cost.decode_keys);
  }
  return total;
}

}  // namespace burnish::cost
