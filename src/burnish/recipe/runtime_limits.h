#pragma once

#include <array>

#include "recipe/plan.h"

namespace burnish {

/// The sizes that vLLM's fast integer kernels take, from the largest.
inline constexpr std::array<int64_t, 3> kUsualGroupSizes = {128, 64, 32};

/// Warns where vLLM or transformers is known to refuse or misread a plan's output, although its
/// bytes are those that the format's own tool would write. docs/runtimes.md has the evidence.
void warn_of_runtime_limits(const Plan& plan, const Source& source, const Survey& survey, Log& log);

}  // namespace burnish
