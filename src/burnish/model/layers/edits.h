#pragma once

// These rewrites do not change a model's output. The weights must be dense and F32.

#include "model/layers/block.h"

namespace burnish {

/// Applies each transform in order to `x`, which is [tokens, width].
Tensor transform_values(Backend& backend, Tensor x, const std::vector<Transform>& transforms);
/// Returns a weight that first applies each of `transforms` to its input.
Tensor transform_inputs(Backend& backend, Tensor weight, const std::vector<Transform>& transforms);
/// Returns a weight that also applies the gain of the RMS norm before it.
Tensor absorb_gain(Backend& backend, const Tensor& weight, const Norm& norm);

/// Adjusts `factors` so that the norm's gain, divided by them, can be stored exactly in `dtype`.
std::vector<float> storable_factors(Backend& backend, const Norm& norm, DType dtype,
                                    std::vector<float> factors);
/// Divides each channel of a stage's input by its factor, and multiplies the weights that read it.
void fold_factors(Backend& backend, Block& block, const Fold& fold, std::span<const float> factors);
/// Moves the gain of each norm that only linear layers read into those layers' weights.
void fuse_norms(Backend& backend, Block& block, const BlockSpec& spec);
/// Folds the offline transforms into the block's weights, and installs the online transforms.
void apply_transforms(Backend& backend, Block& block, const BlockSpec& spec,
                      const ModelTransforms& transforms);

}  // namespace burnish
