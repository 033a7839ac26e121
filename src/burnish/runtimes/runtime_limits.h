#pragma once

// Decides whether each runtime loads a checkpoint. Planning and `burnish check` use the same rules.

#include "burnish/runtime_support.h"
#include "runtimes/vllm.h"

namespace burnish {

/// Returns a runtime's limits. For vLLM, these are only the limits that hold on every GPU.
std::vector<Limit> limits_of(const RuntimeView& view, RuntimeId runtime);

/// Returns the limit with the worst outcome, or null if the runtime loads the checkpoint.
const Limit* worst_of(const std::vector<Limit>& limits);
RuntimeSupport support_of(RuntimeId runtime, const std::vector<Limit>& limits);

/// Returns each runtime's status for a checkpoint.
std::vector<RuntimeSupport> runtime_support(const RuntimeView& view);
std::vector<RuntimeSupport> runtime_support(const Source& source);
/// Returns the `runtimes` list of reports and `--json`.
Json json_of(const std::vector<RuntimeSupport>& runtimes);

}  // namespace burnish
