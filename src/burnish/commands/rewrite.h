#pragma once

#include "pipeline/output/output.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// A whole job of one plan that needs no data: it is forecast, written, read back and published.
/// `settings` says what the plan does, for the manifest. `describe` gives the report's findings.
/// Returns what each runtime makes of the output.
std::vector<RuntimeSupport> rewrite(
    Job& job, const Source& source, const Plan& plan, Output& output, const Json& settings,
    const CommandLine& command,
    const std::function<Json::Members(const Source& written)>& describe);

}  // namespace burnish
