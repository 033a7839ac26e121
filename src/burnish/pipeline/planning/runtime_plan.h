#pragma once

// The parts of planning that make an output suit the runtimes that `Plan::runtime` asks for.

#include "pipeline/planning/plan.h"

namespace burnish {

/// Removes from the plan's sets the layers that a target runtime can load only if they are dense,
/// unless too much of the model would stay dense. Call it before `complete_plan`.
void keep_dense_for_runtimes(Plan& plan, const Source& source, const LayerIndex& layer_index,
                             const Dialect& dialect, Log& log);

/// Lets each runtime add what it needs to the config of a plan's compressed-tensors output.
void adapt_config_to_runtimes(Plan& plan, const Source& source, const LayerIndex& layer_index);

/// For each runtime that would misread a complete plan's output, adds a config entry that makes it
/// stop with an error. Logs each runtime's limits.
void guard_against_misreading(Plan& plan, const Source& source, const LayerIndex& layer_index,
                              Log& log);

/// Throws InputError unless the required runtime would load a complete plan's output. Then calls
/// `guard_against_misreading`.
void require_runtime(Plan& plan, const Source& source, const LayerIndex& layer_index, Log& log);

/// Throws InputError, naming the nearest scheme that works, if vLLM would refuse the plan's output
/// on `gpu`. Otherwise logs the kernels that it would use.
void require_gpu_support(const Plan& plan, const Source& source, const std::string& gpu, Log& log);

/// Whether each runtime loads a plan's output.
std::vector<RuntimeSupport> runtime_support(const Plan& plan, const Source& source);
/// The tensor-parallel sizes up to 16 at which vLLM can serve the plan's output, or none if
/// unknown.
std::vector<int64_t> tensor_parallel_sizes(const Plan& plan, const Source& source);

}  // namespace burnish
