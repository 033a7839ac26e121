#pragma once

#include "execution/ranks.h"
#include "pipeline/pipeline.h"
#include "pipeline/resume/job_state.h"

namespace burnish {

/// All of a result that follows from the plans alone, as it is before any sparse storage.
CompressResult describe_plans(const Recipe& recipe, const Pipeline& pipeline, const Source& source);
/// Brings it up to date with a plan of storage.
void describe_storage(const Plan& plan, const Source& source, CompressResult& result);

/// What the steps so far have made of a result, for the journal, and the way back.
Json save_progress(const CompressResult& result);
void restore_progress(const Json& saved, CompressResult& result);

/// Adds the errors and the experts' tokens in the ranks' states.
void describe_findings(Ranks& ranks, const JobState& state, CompressResult& result);

}  // namespace burnish
