#pragma once

#include <set>

#include "model/model.h"

namespace burnish {

/// The loss: a weighted sum of means over tokens.
struct Objective {
  /// Of a block's output s with the teacher's, t: |t - s|^2 / |t|^2 for each batch, the mean of
  /// (t - s)^2, or the KL divergence of their softmaxes.
  enum Comparison { kSquareHead, kMse, kKl };

  double task_weight = 1;     // Of the next token's negative log-probability.
  double teacher_weight = 0;  // Of temperature^2 * KL(teacher || model), both at that temperature.
  double temperature = 1;
  std::set<int64_t> blocks;
  Comparison comparison = kSquareHead;
  double block_weight = 0;  // For each of them.
};

/// Runs a model that is in memory forwards and backwards.
class Backprop {
 public:
  /// `gradients` are the sums for the model's held tensors. With `recomputes`, only each block's
  /// input is kept, and the block runs again on the way back. The teacher may be null, and is read
  /// here. The models must outlive this.
  Backprop(Backend& backend, const Model& model, const std::vector<Tensor>& gradients,
           const Model* teacher, bool recomputes);

  /// Adds the gradient of these rows' part in a loss over so many predictions, and returns that
  /// part.
  double add(std::span<const Sample> rows, int64_t predictions, const Objective& objective) const;

 private:
  struct Parts {
    Parts(Backend& backend, const Model& model);

    const Model& model;
    std::vector<Block> blocks;
    Head head;
  };
  class Run;

  Backend& backend_;
  Parts student_;
  std::optional<Parts> teacher_;
  Tape parameters_;  // Watches them and nothing else, so each use starts from a copy.
  bool recomputes_;
};

/// The tokens that a head takes at a time.
int64_t logit_rows(WorkSizes sizes, const DecoderSpec& spec);

/// The bytes that `add` holds for so many tokens.
int64_t backprop_memory(WorkSizes sizes, const DecoderSpec& spec, int64_t tokens, bool recomputes);

}  // namespace burnish
