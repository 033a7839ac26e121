#pragma once

#include <set>

#include "model/model.h"

namespace burnish {

/// The loss: a weighted sum of means over tokens.
struct Objective {
  /// How a block's output s is compared with the teacher's output t: by |t - s|^2 / |t|^2 for each
  /// batch, the mean of (t - s)^2, or the KL divergence of their softmaxes.
  enum Comparison { kSquareHead, kMse, kKl };

  double task_weight = 1;     // Weights the next token's negative log-probability.
  double teacher_weight = 0;  // Weights temperature^2 * KL(teacher || model) at `temperature`.
  double temperature = 1;
  std::set<int64_t> blocks;
  Comparison comparison = kSquareHead;
  double block_weight = 0;  // Weights the comparison at each of `blocks`.
};

/// Runs a model that is in memory forward and backward.
class Backprop {
 public:
  /// `gradients` accumulate the gradients of the model's held tensors. `recomputes` enables
  /// gradient checkpointing: only each block's input is kept, and the block runs again in the
  /// backward pass. The teacher may be null, and is read here. The models must outlive this.
  Backprop(Backend& backend, const Model& model, const std::vector<Tensor>& gradients,
           const Model* teacher, bool recomputes);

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
  bool recomputes_;
};

/// Returns the number of tokens that the head runs at a time.
int64_t logit_rows(WorkSizes sizes, const DecoderSpec& spec);

/// Returns the bytes that Backprop::add needs for a batch of `tokens` tokens.
int64_t backprop_memory(WorkSizes sizes, const DecoderSpec& spec, int64_t tokens, bool recomputes);

}  // namespace burnish
