#pragma once

#include "pipeline/job.h"

namespace burnish {

/// The hidden states of this rank's calibration rows between two blocks, on the job's shelf. In a
/// tower there is a batch for each image.
using Activations = std::vector<Batch>;

/// This rank's. Throws InputError if some rank would have none.
std::span<const Sample> own_rows(const Job& job, std::span<const Sample> rows);
/// One of its batches, where kernels work.
Batch fetch(Backend& backend, Batch batch);
/// Puts a batch's new hidden states in the place of those that it had.
void replace_hidden(Job& job, Batch& shelved, const Tensor& hidden);

/// A source that is quantized itself gives the dense block that it decodes to.
Block load_dense_block(Backend& backend, const Model& model, int64_t index);

/// The input of the tower's first block.
Activations embed_images(Job& job, const Model& model, std::span<const Sample> rows);
/// Makes the output of one of the tower's blocks the input of the next.
void follow_tower_block(Job& job, const Model& model, int64_t index, Activations& images);
/// The output of the last, from the tower as it is. Without a shelf, it stays in memory.
Activations see_images(Job& job, const Model& model, std::span<const Sample> rows);
/// The input of the language model's first block, given that output.
Activations embed_text(Job& job, const Model& model, std::span<const Sample> rows,
                       const Activations& seen, const std::vector<Transform>& transforms);

/// Adds all of a stream that does not follow from its rows, under names that start with `prefix`.
void list_stream(const Activations& stream, const std::string& prefix, NamedTensors& tensors);
/// The stream that was listed so, `in_tower` or after it. Throws InputError if it is another's.
Activations restore_stream(Job& job, const Model& model, std::span<const Sample> rows,
                           const SavedJob& saved, const std::string& prefix, bool in_tower);

}  // namespace burnish
