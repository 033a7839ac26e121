#pragma once

#include "pipeline/output/output.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// Runs a job whose output follows from one plan without data, such as a conversion: estimates it,
/// writes it, reads it back and publishes it. `settings` goes into the manifest, and `describe`
/// gives the report's findings. Returns whether each runtime loads the output.
std::vector<RuntimeSupport> rewrite(
    Job& job, const Source& source, const Plan& plan, Output& output, const Json& settings,
    const CommandLine& command,
    const std::function<Json::Members(const Source& written)>& describe);

}  // namespace burnish
