#pragma once

#include "base/log.h"
#include "quant/names/architecture.h"

namespace burnish {

/// The value of `--runtime`.
enum class RuntimeChoice { kAuto, kVllm, kTransformers, kNone };

std::vector<std::string> runtime_names();
/// Empty text means kAuto. Throws InputError for any other that is not a name above.
RuntimeChoice parse_runtime(const std::string& text);

/// The runtimes that an output is written for.
struct RuntimeTarget {
  /// By default, the required runtime is vLLM, or transformers if vLLM lacks the architecture.
  RuntimeTarget(RuntimeChoice choice, const Architecture& architecture);

  /// Both that there are, with the required one first.
  [[nodiscard]] std::vector<RuntimeId> runtimes() const;

  std::optional<RuntimeId> required;  // The job is refused unless this one would load the output.
  std::optional<RuntimeId> wanted;    // This one is served too, where that costs little.
};

}  // namespace burnish
