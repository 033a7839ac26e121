#pragma once

#include "nn/model.h"

/// Estimates of what a job's parts hold at their peak, in bytes.
namespace burnish::memory {

inline constexpr int64_t kFloat = 4;

/// The program itself, and what each thread keeps for its slabs and tiles.
int64_t base();
/// With the idle buffers that are kept beside so many bytes in use.
int64_t pooled(int64_t bytes);

/// So many copies of the hidden states of rows of these lengths.
int64_t hidden(const DecoderSpec& model, const std::vector<int64_t>& lengths, int64_t copies);
/// The tokens in their largest batch.
int64_t batch_tokens(WorkSizes sizes, const std::vector<int64_t>& lengths);
/// One batch of such rows on its way through a block.
int64_t forward(WorkSizes sizes, const BlockSpec& block, const std::vector<int64_t>& lengths);
/// The same with the largest block itself.
int64_t loaded(WorkSizes sizes, const Model& model, const std::vector<int64_t>& lengths);
/// The codes and the working copies of a column sweep.
int64_t sweep(WorkSizes sizes, const std::vector<LinearSpec>& stage);

/// What images of those sizes take in the tower, all at once if it is `walked`, and afterwards.
int64_t images(WorkSizes sizes, const Model& model, const std::vector<int64_t>& patches,
               bool walked);

}  // namespace burnish::memory
