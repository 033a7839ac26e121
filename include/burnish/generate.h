#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "burnish/export.h"
#include "burnish/runtime.h"

namespace burnish {

struct GenerateOptions {
  std::string model;                 ///< A folder or a hub id, dense or compressed.
  std::vector<std::string> prompts;  ///< Answered together, as one batch.
  int64_t max_tokens = 256;          ///< The maximum new tokens per prompt.
  double temperature = 0;            ///< 0 selects greedy decoding.
  uint64_t seed = 0;
  /// Continue the prompts as they stand, without the model's chat template.
  bool raw = false;
  /// Called with each piece of text as soon as it is known.
  std::function<void(size_t prompt, std::string_view text)> on_text;
  std::vector<std::string> images;         ///< Image files, which are put before each prompt.
  std::vector<std::string> image_options;  ///< As in DatasetOptions.
  std::string adapter;                     ///< As in CompressOptions.
};

struct Completion {
  std::string text;
  std::vector<int32_t> token_ids;  ///< The new tokens, including any end-of-text token.
  int64_t prompt_tokens = 0;
  bool finished = false;  ///< True if the model ended the text, and false if a limit did.
};

/// Returns one completion for each prompt. Holds the whole model, still packed, in memory.
/// Throws Error.
BURNISH_API std::vector<Completion> generate(const GenerateOptions& options,
                                             const Runtime& runtime = {});

}  // namespace burnish
