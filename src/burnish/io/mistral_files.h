#pragma once

// Reads a model in Mistral's own format: `params.json` and `consolidated*.safetensors`. Checkpoint
// presents it as the equivalent Hugging Face model, so no other code handles this format.

#include "io/checkpoint.h"

namespace burnish {

inline constexpr const char* kMistralConfigFile = "params.json";
inline constexpr const char* kMistralIndexFile = "consolidated.safetensors.index.json";

/// Whether a folder has `params.json` and no weights in Hugging Face's format.
bool has_only_mistral_config(const fs::path& folder);
/// Whether a folder has `params.json` and weights in Mistral's format only. A folder with both
/// formats is read as a Hugging Face model.
bool is_mistral_folder(const fs::path& folder);
/// Returns the names of the weight files, from the index if there is one. Throws InputError.
std::set<std::string> mistral_weight_files(const fs::path& folder);

/// Gives the tensors their Hugging Face names, and permutes the rows of the query and key
/// projections for transformers' rotary embedding. Throws UnsupportedFormat for a tensor that has
/// no Hugging Face name.
Checkpoint::Rearrangement mistral_to_hugging_face(const Checkpoint& stored, const Json& config);

/// Returns the tokenizer and image processor configs that transformers needs and the folder lacks,
/// by file name.
std::map<std::string, Json> mistral_side_configs(const fs::path& folder);

}  // namespace burnish
