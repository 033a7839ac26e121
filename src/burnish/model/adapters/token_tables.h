#pragma once

// Tracks the input embedding and the LM head. An adapter may resize them, or change them in
// different ways although they are tied.

#include "base/log.h"
#include "model/adapters/merged_tensors.h"
#include "model/spec.h"

namespace burnish {

class TokenTables {
 public:
  /// `spec` is null for a model that no family describes. `base` must outlive this object.
  TokenTables(const Checkpoint& base, const DecoderSpec* spec);

  /// Returns the LM head's weight if it is tied to the embedding and is not stored.
  [[nodiscard]] std::optional<TensorInfo> absent_head() const;
  /// Whether a tensor's first axis is the vocabulary.
  [[nodiscard]] bool has_token_rows(const std::string& tensor) const;
  /// The stored name of the embedding's weight. It is empty if the embedding cannot be identified.
  [[nodiscard]] const std::string& embedding() const { return embedding_; }
  [[nodiscard]] const std::string& head() const { return head_; }
  /// Whether the embedding and the LM head share one parameter in the loaded model.
  [[nodiscard]] bool is_tied() const;

  /// Returns the merged model's config, with the new vocabulary size. `same` says whether the
  /// merged LM head equals the merged embedding, and the config unties them if it does not. Throws
  /// InputError if their sizes disagree.
  [[nodiscard]] Json merged_config(const std::map<std::string, MergeSteps>& steps, bool same,
                                   Log& log) const;

 private:
  void guess_from_names();
  [[nodiscard]] int64_t added_tokens(const std::map<std::string, MergeSteps>& steps) const;

  const Checkpoint& base_;
  std::string embedding_;
  std::string head_;
  std::string head_bias_;
  bool tied_ = false;  // Whether the config ties the two.
  bool can_untie_ = true;
};

}  // namespace burnish
