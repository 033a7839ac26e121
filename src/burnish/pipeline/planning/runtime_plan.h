#pragma once

// The steps of planning that make an output suit the runtimes that `Plan::runtime` asks for.

#include "burnish/runtime_support.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// Takes out of the plan's sets the layers that those runtimes load only if they are dense, unless
/// that would leave too much of the model dense. Call it before `complete_plan`.
void keep_dense_for_runtimes(Plan& plan, const Source& source, const LayerIndex& layer_index,
                             const Dialect& dialect, Log& log);

/// Gives a complete plan's config a guard against each runtime that would misread it, and logs what
/// each runtime makes of the output.
void guard_against_misreading(Plan& plan, const Source& source, const LayerIndex& layer_index,
                              Log& log);

/// Throws InputError unless the required runtime would load a complete plan's output. Then it
/// guards the output as above.
void require_runtime(Plan& plan, const Source& source, const LayerIndex& layer_index, Log& log);

/// Throws InputError, with the nearest scheme, if vLLM would refuse the plan's output on that GPU.
/// Otherwise notes its kernels. `find_gpu_model` checks the name alone.
void require_served(const Plan& plan, const Source& source, const std::string& gpu, Log& log);

/// Whether the output of a plan gets `kDequantizeKey`. transformers would decode all layers by one
/// scheme, so a plan with several never does.
bool dequantizes_on_load(const Plan& plan, const Source& source);

/// What each runtime makes of a plan's output.
std::vector<RuntimeSupport> runtime_support(const Plan& plan, const Source& source);
/// The sizes up to 16 among which vLLM can divide the plan's output. Empty if that is not known.
std::vector<int64_t> tensor_parallel_sizes(const Plan& plan, const Source& source);

}  // namespace burnish
