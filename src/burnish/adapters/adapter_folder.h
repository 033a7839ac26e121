#pragma once

// The files that peft saves for an adapter.

#include <functional>

#include "adapters/adapter_config.h"
#include "checkpoint/checkpoint.h"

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
/// Whether it has weights besides an adapter's, in any format.
bool holds_base_weights(const fs::path& folder);

/// A folder from which the merged model's tokenizer, chat template and image processor load. Each
/// is the adapter's if the adapter has it, and otherwise the base model's. If they come from both,
/// they are linked into the empty folder that `make_scratch` gives.
fs::path gather_tokenizer(const Checkpoint& base, const fs::path& adapter,
                          const std::function<fs::path()>& make_scratch);

}  // namespace burnish
