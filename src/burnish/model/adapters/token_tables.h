#pragma once

// The input embedding and the head, which an adapter may resize, or change in different ways
// although they are tied.

#include "base/log.h"
#include "model/adapters/merged_tensors.h"
#include "model/spec.h"

namespace burnish {

class TokenTables {
 public:
  /// `spec` is null for a model that no family describes. `base` must outlive this object.
  TokenTables(const Checkpoint& base, const DecoderSpec* spec);

  /// The head's weight, if it is tied to the embedding and is not stored.
  [[nodiscard]] std::optional<TensorInfo> absent_head() const;
  /// Whether a tensor's first axis follows the vocabulary.
  [[nodiscard]] bool has_token_rows(const std::string& tensor) const;
  /// The embedding's weight, by its stored name. Empty if it cannot be told.
  [[nodiscard]] const std::string& embedding() const { return embedding_; }
  [[nodiscard]] const std::string& head() const { return head_; }
  /// Whether the loaded model has one parameter for both.
  [[nodiscard]] bool is_tied() const;

  /// Returns the merged model's config. It has the new size of the vocabulary, and unties the head
  /// unless `same`, which says whether the merged head equals the merged embedding. Throws
  /// InputError if the tables' sizes disagree.
  [[nodiscard]] Json merged_config(const std::map<std::string, MergeSteps>& steps, bool same,
                                   Log& log) const;

 private:
  void guess_from_names();
  [[nodiscard]] int64_t added_tokens(const std::map<std::string, MergeSteps>& steps) const;

  const Checkpoint& base_;
  std::string embedding_;
  std::string head_;
  std::string head_bias_;
  bool tied_ = false;  // By the config.
  bool can_untie_ = true;
};

}  // namespace burnish
