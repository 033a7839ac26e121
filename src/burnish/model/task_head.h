#pragma once

#include "model/model.h"

namespace burnish {

/// How the hidden states of a sample's tokens become its embedding.
enum class Pooling { kLastToken, kFirstToken, kMean };

/// Reads the pooling of a sentence-transformers model. Any kind but the first or the last token
/// counts as the mean. Other models use the last token. Throws InputError for an invalid file.
Pooling read_pooling(const Model& model);

/// What follows the final norm in a model without a language model head: the pooling that makes an
/// embedding, and the layers of a classifier or a reward model.
class TaskHead {
 public:
  TaskHead(Backend& backend, const Model& model);

  /// False if the checkpoint has no head, or one of an unknown form.
  [[nodiscard]] bool has_scores() const { return !layers_.empty(); }

  /// Returns one row for each sample.
  [[nodiscard]] Tensor embed(Backend& backend, const Batch& batch, const Tensor& states) const;
  /// Returns the scores of each sample, or of each token if the model's class scores tokens.
  [[nodiscard]] Tensor score(Backend& backend, const Batch& batch, const Tensor& states) const;

 private:
  std::vector<Linear> layers_;  // A ReLU lies between them, as in Qwen's reward models.
  Pooling pooling_;
  bool scores_tokens_ = false;
};

}  // namespace burnish
