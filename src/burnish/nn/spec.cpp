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

std::vector<LinearSpec> DecoderSpec::linears() const {
  std::vector<LinearSpec> result;
  for (const BlockSpec& block : blocks) {
    for (LinearSpec& linear : block.linears()) result.push_back(std::move(linear));
  }
  return result;
}

}  // namespace burnish
