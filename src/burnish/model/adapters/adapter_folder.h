#pragma once

// The files that peft saves for an adapter.

#include <functional>

#include "io/checkpoint.h"
#include "model/adapters/adapter_config.h"

namespace burnish {

/// An adapter's config and the headers of its tensors.
struct Adapter {
  /// Throws InputError if a file is missing or damaged, or if the adapter cannot be merged.
  explicit Adapter(const fs::path& folder);

  fs::path folder;
  std::string config_text;
  AdapterConfig config;
  Checkpoint tensors;
};

/// Whether a folder has any of an adapter's files.
bool holds_adapter(const fs::path& folder);
/// Whether it has an adapter's weights, in any format.
bool holds_adapter_weights(const fs::path& folder);
/// Whether it has weights besides an adapter's, in any format.
bool holds_base_weights(const fs::path& folder);

/// A folder with the merged model's tokenizer, chat template and image processor, just as an output
/// gets them. That is the base model's folder, unless the adapter has some of those files. They are
/// then copied together, below the folder that `make_scratch` gives.
fs::path gather_tokenizer(const Checkpoint& base, const fs::path& adapter,
                          const std::function<fs::path()>& make_scratch);

}  // namespace burnish
