#pragma once

// What each runtime makes of a checkpoint. Planning and `burnish check` ask the same rules.

#include "burnish/runtime_support.h"
#include "recipe/vllm.h"

namespace burnish {

/// Those of vLLM are the ones that hold on every GPU.
std::vector<Limit> limits_of(const Lineup& lineup, RuntimeId runtime);

/// The limit that decides what the runtime does. Null if it loads the checkpoint.
const Limit* worst_of(const std::vector<Limit>& limits);
RuntimeSupport support_of(RuntimeId runtime, const std::vector<Limit>& limits);

/// Of each runtime, for a stored checkpoint and for a plan's output.
std::vector<RuntimeSupport> runtime_support(const Source& source);
std::vector<RuntimeSupport> runtime_support(const Plan& plan, const Source& source);
/// As reports and `--json` have it.
Json json_of(const std::vector<RuntimeSupport>& runtimes);

/// The sizes up to 16 among which vLLM can divide the plan's output. Empty if that is not known.
std::vector<int64_t> tensor_parallel_sizes(const Plan& plan, const Source& source);

}  // namespace burnish
