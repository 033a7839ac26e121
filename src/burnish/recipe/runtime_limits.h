#pragma once

// The rules of `burnish check` about runtimes, for a plan.

#include "recipe/vllm.h"

namespace burnish {

/// Of a plan or a stored checkpoint.
std::vector<Limit> transformers_limits(const Lineup& lineup);

/// Warns once of each kind of limit that transformers has, or vLLM on any GPU.
void warn_of_runtime_limits(const Plan& plan, const Source& source, const Survey& survey, Log& log);

/// Throws InputError, with the nearest scheme, if vLLM would refuse the plan's output on that GPU.
/// Otherwise notes its kernels. `find_gpu_model` checks the name alone.
void require_served(const Plan& plan, const Source& source, const std::string& gpu, Log& log);

/// The sizes up to 16 among which vLLM can divide the plan's output. Empty if that is not known.
std::vector<int64_t> tensor_parallel_sizes(const Plan& plan, const Source& source);

}  // namespace burnish
