#include "nn/spec.h"

namespace burnish {

std::vector<std::vector<LinearSpec>> BlockSpec::stages() const {
  return {attention.projections, {attention.output}, mlp.projections, {mlp.output}};
}

std::vector<LinearSpec> BlockSpec::linears() const {
  std::vector<LinearSpec> result;
  for (const auto& stage : stages()) result.insert(result.end(), stage.begin(), stage.end());
  return result;
}

std::vector<NormSpec> BlockSpec::norms() const {
  std::vector<NormSpec> result = {attention.norm, mlp.norm};
  if (attention.query_norm) result.push_back(*attention.query_norm);
  if (attention.key_norm) result.push_back(*attention.key_norm);
  return result;
}

std::vector<Fold> BlockSpec::folds() const {
  std::vector<Fold> result = {
      {0, attention.norm.name},
      {1, attention.projections.back().name, attention.projections.size() - 1}};
  const AttentionShape& shape = attention.shape;
  const int64_t sharing = shape.heads / shape.kv_heads;
  for (int64_t j = 0; sharing > 1 && j < shape.heads * shape.head_dim; ++j) {
    const int64_t value_head = j / shape.head_dim / sharing;
    result[1].rows.push_back(
        static_cast<int32_t>(value_head * shape.head_dim + j % shape.head_dim));
  }
  result.push_back({2, mlp.norm.name});
  // A factor does not pass through the activation, only around it.
  if (mlp.projections.size() == 2) result.push_back({3, mlp.projections[1].name, 1});
  return result;
}

std::vector<LinearSpec> DecoderSpec::linears() const {
  std::vector<LinearSpec> result;
  for (const BlockSpec& block : blocks) {
    for (LinearSpec& linear : block.linears()) result.push_back(std::move(linear));
  }
  return result;
}

}  // namespace burnish
