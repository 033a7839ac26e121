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
/// Whether a folder has an adapter's weights, in any format.
bool holds_adapter_weights(const fs::path& folder);
/// Whether a folder has a base model's weights, in any format.
bool holds_base_weights(const fs::path& folder);

/// Returns a folder with the merged model's tokenizer, chat template and image processor, exactly
/// as an output would get them. This is the base model's folder, unless the adapter has some of
/// these files. In that case, the files of both are copied into a folder under the one that
/// `make_scratch` returns.
fs::path gather_tokenizer(const Checkpoint& base, const fs::path& adapter,
                          const std::function<fs::path()>& make_scratch);

}  // namespace burnish
