#pragma once

// The steps of planning that make an output suit the runtimes that `Plan::runtime` asks for.

#include "recipe/plan.h"

namespace burnish {

/// Takes out of the plan's sets the layers that those runtimes load only if they are dense, unless
/// that would leave too much of the model dense. Call it before `complete_plan`.
void keep_dense_for_runtimes(Plan& plan, const Source& source, const Survey& survey,
                             const Dialect& dialect, Log& log);

/// Gives a complete plan's config a guard against each runtime that would misread it, and logs what
/// each runtime makes of the output.
void guard_against_misreading(Plan& plan, const Source& source, const Survey& survey, Log& log);

/// Throws InputError unless the required runtime would load a complete plan's output. Then it
/// guards the output as above.
void require_runtime(Plan& plan, const Source& source, const Survey& survey, Log& log);

/// Throws InputError, with the nearest scheme, if vLLM would refuse the plan's output on that GPU.
/// Otherwise notes its kernels. `find_gpu_model` checks the name alone.
void require_served(const Plan& plan, const Source& source, const std::string& gpu, Log& log);

}  // namespace burnish
