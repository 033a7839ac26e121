#pragma once

// A model in Mistral's own format: `params.json` and `consolidated*.safetensors`. Checkpoint shows
// it as the Hugging Face model that computes the same, so nothing else has to know of it.

#include "io/checkpoint.h"

namespace burnish {

inline constexpr const char* kMistralConfigFile = "params.json";
inline constexpr const char* kMistralIndexFile = "consolidated.safetensors.index.json";

/// Whether a folder has `params.json` and no weights in Hugging Face's format.
bool has_only_mistral_config(const fs::path& folder);
/// Whether it also has Mistral's weights. A folder with both formats is read as Hugging Face's.
bool is_mistral_folder(const fs::path& folder);
/// The names of the files with the weights, by the index if there is one. Throws InputError.
std::set<std::string> mistral_weight_files(const fs::path& folder);

/// Gives the tensors their Hugging Face names, and queries and keys the order of rows that its
/// rotary embedding needs. Throws UnsupportedFormat for a tensor that has no such name.
Checkpoint::Rearrangement mistral_to_hugging_face(const Checkpoint& stored, const Json& config);

/// The configs, by file name, that transformers needs for the tokenizer and the image processor and
/// that the folder lacks.
std::map<std::string, Json> mistral_side_configs(const fs::path& folder);

}  // namespace burnish
