#pragma once

// What a checkpoint has after its last block: a language model head, another head, or none.

#include "model/families/family.h"

namespace burnish {

/// Returns the class in `architectures` if it is the family's base model, classifier or reward
/// model, and an empty string if the config describes a language model. Throws Unsupported for any
/// other class, whose code may run the blocks differently.
std::string read_task_class(const Json& config, const Family& family);

/// Clears `spec.has_head` if an untied head is not among the tensors. Throws Unsupported if a task
/// class stores its blocks under names that the family does not know.
void find_head(const Config& config, const std::vector<TensorInfo>& tensors, DecoderSpec& spec);

/// If a tied table is stored only under the head's name, makes it the embedding. transformers takes
/// the table under either name, but vLLM would leave the embedding uninitialised. Without a family
/// the embedding's name is a guess, so the head keeps its tensor too.
void restore_tied_embedding(Checkpoint& checkpoint);

}  // namespace burnish
