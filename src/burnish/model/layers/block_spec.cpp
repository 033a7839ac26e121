#include "model/layers/block_spec.h"

#include "model/layers/outline.h"

namespace burnish {

std::vector<int32_t> Fold::source_indices() const {
  std::vector<int32_t> result;
  for (int64_t j = 0; j < outputs->width() * sharing; ++j)
    result.push_back(static_cast<int32_t>(j / head_dim / sharing * head_dim + j % head_dim));
  return result;
}

std::vector<StageSpec> BlockSpec::stages() const {
  Outline outline(*this);
  return map_to_vector(outline.stages, [](StageOutline& stage) { return std::move(stage.spec); });
}

std::vector<LinearSpec> BlockSpec::linears() const {
  std::vector<LinearSpec> result;
  for (StageSpec& stage : stages()) {
    for (LinearSpec& linear : stage.linears) result.push_back(std::move(linear));
  }
  return result;
}

std::vector<NormSpec> BlockSpec::norms() const { return Outline(*this).norms; }

std::vector<Fold> BlockSpec::folds() const { return Outline(*this).folds; }

bool BlockSpec::has_experts() const {
  return std::ranges::count(stages(), StageSpec::kExpert, &StageSpec::role) > 0;
}

SublayerCost BlockSpec::cost(int64_t length) const {
  SublayerCost total;
  for (const SublayerSpec& sublayer : sublayers) {
    const SublayerCost own = sublayer.kind->cost(length);
    for (const auto count : {&SublayerCost::active_weights, &SublayerCost::prefill_keys,
                             &SublayerCost::decode_keys, &SublayerCost::cache_floats,
                             &SublayerCost::training_floats, &SublayerCost::taped_expert_floats})
      total.*count += own.*count;
    // A sublayer frees its activations before the next one runs.
    total.activation_floats = std::max(total.activation_floats, own.activation_floats);
  }
  return total;
}

std::string BlockSpec::missing_gradients() const {
  for (const SublayerSpec& sublayer : sublayers) {
    if (std::string name = sublayer.kind->missing_gradients(); !name.empty()) return name;
  }
  return "";
}

NamedWidths BlockSpec::received() const {
  NamedWidths widths;
  for (const SublayerSpec& sublayer : sublayers) widths.merge(sublayer.kind->received());
  return widths;
}

bool BlockSpec::needs_images() const {
  return std::ranges::any_of(sublayers, &SublayerKind::needs_images, &SublayerSpec::kind);
}

}  // namespace burnish
