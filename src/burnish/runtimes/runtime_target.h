#pragma once

#include "base/log.h"
#include "quant/names/architecture.h"

namespace burnish {

/// The value of `--runtime`.
enum class RuntimeChoice { kAuto, kVllm, kTransformers, kNone };

std::vector<std::string> runtime_names();
/// Returns kAuto for empty text. Throws InputError for other text that is not in `runtime_names()`.
RuntimeChoice parse_runtime(const std::string& text);

/// The runtimes that an output is written for.
struct RuntimeTarget {
  /// By default, the required runtime is vLLM, or transformers if vLLM lacks the architecture.
  RuntimeTarget(RuntimeChoice choice, const Architecture& architecture);

  /// Returns the runtimes that are set, with the required one first.
  [[nodiscard]] std::vector<RuntimeId> runtimes() const;

  /// The job is refused unless this runtime would load the output.
  std::optional<RuntimeId> required;
  std::optional<RuntimeId> wanted;  // The output suits this runtime too, where that costs little.
};

}  // namespace burnish
