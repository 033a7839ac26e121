#include "jobs/cost.h"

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

double visible(const AttentionShape& shape, int64_t keys) {
  return static_cast<double>(shape.window > 0 ? std::min(keys, shape.window) : keys);
}

}  // namespace

double reading(const std::vector<LinearSpec>& layers) { return 2 * kByte * weights(layers); }

double forward(const BlockSpec& block, int64_t length) {
  const AttentionShape& shape = block.attention.shape;
  const double attention =
      4 * static_cast<double>(shape.heads * shape.head_dim) * visible(shape, length / 2);
  return static_cast<double>(length) *
         (2 * weights(block.linears()) + kAttentionFactor * attention);
}

double observing(const BlockSpec& block, int64_t length) {
  double each_token = -2 * weights({block.mlp.output});
  for (const auto& stage : block.stages()) {
    each_token += static_cast<double>(stage[0].inputs * stage[0].inputs);
  }
  return forward(block, length) + static_cast<double>(length) * each_token;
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
    const AttentionShape& shape = block.attention.shape;
    total += (kDecodedWeight + 2 * static_cast<double>(rows)) * weights(block.linears());
    total += kCachedValue * static_cast<double>(2 * rows * shape.kv_heads * shape.head_dim) *
             visible(shape, length);
  }
  return total;
}

}  // namespace burnish::cost
