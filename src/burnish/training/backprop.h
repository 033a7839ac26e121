#pragma once

#include "model/model.h"
#include "training/settings.h"

namespace burnish {

/// The gradients of the named tensors that blocks send to later ones, for one batch. Each block has
/// a tape of its own, so these carry the gradients from the receivers' tapes to the sender's.
class SharedGradients {
 public:
  /// Call this before the block's forward pass is recorded.
  void watch(Tape& tape, const BlockSpec& block, Batch& input);
  /// Call this before the block's backward pass, once all later blocks have had theirs.
  void seed(Tape& tape, const BlockSpec& block, const Batch& output) const;

 private:
  TensorMap sums_;
};

/// Runs a model that is in memory forward and backward.
class Backprop {
 public:
  /// `gradients` accumulate the gradients of the model's held tensors. With `checkpointing`, only
  /// each block's input is kept, and the block runs again in the backward pass. The teacher may be
  /// null, and its weights are read here. The models must outlive this object.
  Backprop(Backend& backend, const Model& model, const std::vector<Tensor>& gradients,
           const Model* teacher, bool checkpointing);

  /// The loss is a mean over `predictions` tokens. This adds the gradient of these samples' part of
  /// it, and returns that part.
  double add(std::span<const Sample> samples, int64_t predictions,
             const Objective& objective) const;

 private:
  struct LoadedModel {
    LoadedModel(Backend& backend, const Model& model);

    const Model& model;
    std::vector<Block> blocks;
    Head head;
  };
  class Run;

  Backend& backend_;
  LoadedModel student_;
  std::optional<LoadedModel> teacher_;
  Tape parameters_;  // Watches only the parameters. Each pass starts from a copy of it.
  bool checkpointing_;
};

/// Returns the number of tokens that the head runs at a time.
int64_t logit_rows(WorkSizes sizes, const DecoderSpec& spec);

/// Returns the bytes that Backprop::add needs for a batch of `tokens` tokens. Every block is
/// counted as the one with the most activations.
int64_t backprop_memory(WorkSizes sizes, const DecoderSpec& spec, int64_t tokens,
                        bool checkpointing);

}  // namespace burnish
