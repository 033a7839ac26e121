#pragma once

#include "pipeline/job.h"

namespace burnish {

/// The hidden states of this rank's calibration samples between two blocks. Their tensors are in
/// the job's activation cache. In a vision tower, each image is a batch.
using Activations = std::vector<Batch>;

/// This rank's share of the samples. Throws InputError if some rank would have none.
std::span<const Sample> own_samples(const Context& context, std::span<const Sample> samples);
/// Brings a cached batch to the backend's device.
Batch fetch(Backend& backend, Batch batch);
/// Replaces the hidden states and the named tensors of a cached batch.
void replace_hidden(Job& job, Batch& cached, const Batch& output);

/// Loads a block, and decodes its weights if the source is quantized.
Block load_dense_block(Backend& backend, const Model& model, int64_t index);

/// The input of the vision tower's first block.
Activations embed_images(Job& job, const Model& model, std::span<const Sample> samples);
/// Turns the output of a tower block into the input of the next.
void follow_tower_block(Job& job, const Model& model, int64_t index, Activations& images);
/// Runs the whole vision tower on the samples' images. `finish` may be null, or is given each
/// output.
Activations encode_images(Context& context, const Model& model, std::span<const Sample> samples,
                          const std::function<void(Batch&)>& finish = nullptr);
/// The input of the language model's first block, given the tower's output for the `images`.
/// `transforms` are applied to the embeddings.
Activations embed_text(Job& job, const Model& model, std::span<const Sample> samples,
                       const Activations& images, const std::vector<Transform>& transforms);
/// Calls `encode_images` and then `embed_text`.
Activations embed_samples(Job& job, const Model& model, std::span<const Sample> samples,
                          const std::vector<Transform>& transforms);

/// Adds the tensors that cannot be recomputed from the samples, under names that start with
/// `prefix`.
void list_activations(const Activations& activations, const std::string& prefix,
                      NamedTensors& tensors);
/// The inverse of `list_activations`. Returns nothing if the saved tensors do not suit the samples.
std::optional<Activations> restore_activations(Job& job, const Model& model,
                                               std::span<const Sample> samples,
                                               const SavedJob& saved, const std::string& prefix,
                                               bool in_tower);

}  // namespace burnish
