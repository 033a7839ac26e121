#pragma once

#include "model/model.h"

/// Estimates of what a job's parts hold at their peak, in bytes.
namespace burnish::memory {

inline constexpr int64_t kFloat = 4;

/// What one step of a job holds.
struct MemoryEstimate {
  int64_t working = 0;  // Which has to be in memory.
  int64_t waiting = 0;  // Between two blocks, on a ActivationCache.
};

/// The names, shapes and plans of a checkpoint's tensors.
int64_t headers(const Checkpoint& checkpoint);
/// All of them as they are stored, or this rank's share.
int64_t weights(const Model& model);
/// Of one row of that length, while it is being extended: its cache and its logits.
int64_t decoding(const DecoderSpec& model, int64_t length);

/// The slabs of a matrix that the threads work on, where each must be a multiple of so many rows.
int64_t slabs(const Slice& matrix, int64_t unit);

/// So many copies of the hidden states of rows of these lengths.
int64_t hidden(const DecoderSpec& model, const std::vector<int64_t>& lengths, int64_t copies);
/// The tokens in their largest batch.
int64_t batch_tokens(WorkSizes sizes, const std::vector<int64_t>& lengths);
/// One batch of such rows on its way through a block.
int64_t forward(WorkSizes sizes, const BlockSpec& block, const std::vector<int64_t>& lengths);
/// What a tape keeps of that batch for the chosen experts, beyond what it keeps of one MLP.
int64_t taped_experts(WorkSizes sizes, const BlockSpec& block, const std::vector<int64_t>& lengths);
/// The most that a block's weights and one batch on its way through that block take together.
int64_t loaded(WorkSizes sizes, const Model& model, const std::vector<int64_t>& lengths);
/// The codes and the working copies of a column sweep.
int64_t sweep(WorkSizes sizes, const std::vector<LinearSpec>& stage);
/// Those of a block's sweeps that wait in a queue.
int64_t queued_sweeps(WorkSizes sizes, const BlockSpec& block);

/// What images of those sizes take, in a tower that is `walked` a block at a time or just run.
MemoryEstimate images(WorkSizes sizes, const Model& model, const std::vector<int64_t>& patches,
                      bool walked);

}  // namespace burnish::memory
