#pragma once

#include "model/model.h"

/// Estimates of the peak memory of a job's parts, in bytes.
namespace burnish::memory {

inline constexpr int64_t kFloat = 4;

/// What one step of a job holds.
struct MemoryEstimate {
  int64_t working = 0;  // The bytes that have to be in memory.
  int64_t waiting = 0;  // The activations between two blocks, which may be cached on disk.
};

/// The names, shapes and plans of a checkpoint's tensors.
int64_t headers(const Checkpoint& checkpoint);
/// All the weights in their stored format, or this rank's shard of them.
int64_t weights(const Model& model);
/// The KV cache and the logits of one sequence of `length` tokens during decoding.
int64_t decoding(const DecoderSpec& model, int64_t length);

/// The slabs of a matrix that the threads work on, if each has a multiple of `unit` rows.
int64_t slabs(const Slice& matrix, int64_t unit);

/// The given number of copies of the hidden states of samples with these lengths.
int64_t hidden(const DecoderSpec& model, const std::vector<int64_t>& lengths, int64_t copies);
/// Returns the number of tokens in the largest batch of these samples.
int64_t batch_tokens(WorkSizes sizes, const std::vector<int64_t>& lengths);
/// The activations of the largest batch in a block's forward pass.
int64_t forward(WorkSizes sizes, const BlockSpec& block, const std::vector<int64_t>& lengths);
/// What a tape keeps of the largest batch for routed experts, beyond what it keeps for one MLP.
int64_t taped_experts(WorkSizes sizes, const BlockSpec& block, const std::vector<int64_t>& lengths);
/// The largest sum, over the blocks, of a block's weights and its activations.
int64_t loaded(WorkSizes sizes, const Model& model, const std::vector<int64_t>& lengths);
/// The codes and the working copies of a column sweep.
int64_t sweep(WorkSizes sizes, const std::vector<LinearSpec>& stage);
/// The column sweeps of a block that wait in the queue.
int64_t queued_sweeps(WorkSizes sizes, const BlockSpec& block);

/// The memory for images with these numbers of patches. A tower that is `calibrated` keeps the
/// hidden states of all the images between its blocks.
MemoryEstimate images(WorkSizes sizes, const Model& model, const std::vector<int64_t>& patches,
                      bool calibrated);

}  // namespace burnish::memory
