#include "model/layers/edits.h"

namespace burnish {
namespace {

Tensor& matrix_of(Linear& linear) { return std::get<Tensor>(linear.weight); }

Tensor scale_vector(Backend& backend, const Tensor& values, std::span<const float> factors) {
  return values.defined() ? ops::scale(backend, values, {}, factors) : values;
}

void apply_transforms(Backend& backend, Linear& linear, const ModelTransforms& transforms) {
  Tensor& weight = matrix_of(linear);
  weight = transform_inputs(backend, weight, transforms.at(linear.name, Location::kWeightInput));
  if (const auto outputs = transforms.at(linear.name, Location::kWeightOutput); !outputs.empty()) {
    weight = ops::transpose(backend,
                            transform_values(backend, ops::transpose(backend, weight), outputs));
    if (linear.bias.defined()) linear.bias = transform_values(backend, linear.bias, outputs);
  }
  if (const auto transform = transforms.online(linear.name, Location::kInput))
    linear.before = transform;
  if (const auto transform = transforms.online(linear.name, Location::kOutput))
    linear.after = transform;
}

}  // namespace

Tensor transform_values(Backend& backend, Tensor x, const std::vector<Transform>& transforms) {
  for (const Transform& transform : transforms) x = transform(backend, x);
  return x;
}

// (x A) W^T = x (W A^T)^T.
Tensor transform_inputs(Backend& backend, Tensor weight, const std::vector<Transform>& transforms) {
  for (const Transform& transform : transforms)
    weight = Transform{transform.rotation, !transform.transposed}(backend, weight);
  return weight;
}

Tensor absorb_gain(Backend& backend, const Tensor& weight, const Norm& norm) {
  return ops::scale(
      backend, weight, {},
      {norm.factors(backend).host().row<float>(0), static_cast<size_t>(weight.columns())});
}

std::vector<float> storable_factors(Backend& backend, const Norm& norm, DType dtype,
                                    std::vector<float> factors) {
  const Tensor gains = norm.factors(backend).host();
  const float offset = norm.adds_one ? 1 : 0;
  const auto stored = [&](float gain) { return round_to(dtype, gain - offset) + offset; };
  for (size_t j = 0; j < factors.size(); ++j) {
    const float gain = gains.row<float>(0)[j];
    if (gain == 0) continue;
    // A gain that rounded to zero would silence its channel.
    while (stored(gain / factors[j]) == 0) factors[j] /= 2;
    // A gain that overflows is reported when it is written.
    if (const float folded = stored(gain / factors[j]); std::isfinite(folded))
      factors[j] = gain / folded;
  }
  return factors;
}

void fold_factors(Backend& backend, Block& block, const Fold& fold,
                  std::span<const float> factors) {
  std::vector<Stage>& stages = block.stages();
  for (const size_t stage : fold.stages) {
    for (Linear& linear : stages[stage].linears)
      linear.weight = ops::scale(backend, matrix_of(linear), {}, factors);
  }
  std::vector<float> inverses;
  if (!fold.outputs) {
    for (const float factor : factors) inverses.push_back(1 / factor);
    Norm& norm = *stages[fold.stages[0]].norm;
    norm.set_factors(backend, scale_vector(backend, norm.factors(backend), inverses));
    norm.bias = scale_vector(backend, norm.bias, inverses);
    return;
  }
  Linear& source = stages[fold.stages[0] - 1].linears[fold.outputs->linear];
  inverses.resize(output_width(source.weight), 1);
  const std::vector<int32_t> rows = indices_in(fold.outputs->locate({0, fold.outputs->width()}));
  const std::vector<int32_t> sources = fold.source_indices();
  for (size_t j = 0; j < factors.size(); ++j) inverses[rows[sources[j]]] = 1 / factors[j];
  source.weight = ops::scale(backend, matrix_of(source), inverses, {});
  source.bias = scale_vector(backend, source.bias, inverses);
}

void fuse_norms(Backend& backend, Block& block, const BlockSpec& spec) {
  for (const Fold& fold : spec.folds()) {
    if (fold.outputs) continue;
    Norm& norm = *block.stages()[fold.stages[0]].norm;
    for (const size_t stage : fold.stages) {
      for (Linear& linear : block.stages()[stage].linears)
        linear.weight = absorb_gain(backend, matrix_of(linear), norm);
    }
    norm.set_factors(backend, ops::ones(backend, norm.gain.shape()));
  }
}

void apply_transforms(Backend& backend, Block& block, const BlockSpec& spec,
                      const ModelTransforms& transforms) {
  const std::vector<StageSpec> specs = spec.stages();
  for (size_t i = 0; i < specs.size(); ++i) {
    Stage& stage = block.stages()[i];
    for (Linear& linear : stage.linears) apply_transforms(backend, linear, transforms);
    if (!stage.hooks) continue;
    for (const auto& [kind, location] :
         {std::pair{kQueries, Location::kQueries}, {kKeys, Location::kKeys}}) {
      const std::optional<Transform> transform = transforms.online(specs[i].qkv->module, location);
      if (transform) (*stage.hooks)[kind].transform = transform;
    }
  }
}

}  // namespace burnish
