#pragma once

// What each runtime makes of a checkpoint. Planning and `burnish check` ask the same rules.

#include "burnish/runtime_support.h"
#include "runtimes/vllm.h"

namespace burnish {

/// Those of vLLM are the ones that hold on every GPU.
std::vector<Limit> limits_of(const RuntimeView& view, RuntimeId runtime);

/// The limit that decides what the runtime does. Null if it loads the checkpoint.
const Limit* worst_of(const std::vector<Limit>& limits);
RuntimeSupport support_of(RuntimeId runtime, const std::vector<Limit>& limits);

/// What each runtime makes of a checkpoint.
std::vector<RuntimeSupport> runtime_support(const RuntimeView& view);
std::vector<RuntimeSupport> runtime_support(const Source& source);
/// As reports and `--json` have it.
Json json_of(const std::vector<RuntimeSupport>& runtimes);

}  // namespace burnish
