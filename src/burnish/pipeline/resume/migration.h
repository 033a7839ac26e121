#pragma once

// Recognizes the interrupted jobs of release 0.1.0, which planned two kinds of job differently. Its
// state files need no conversion. tests/python/test_stored.py resumes such jobs.

#include "model/layer_index.h"
#include "recipe/recipe.h"

namespace burnish {

/// Returns the YAML `text` of a recipe in the form that release 0.1.0 gave it in a job's identity.
/// That release's flags put SmoothQuant before `refine` and `distill` with integer activations.
/// Call this only if the plan smooths, since it otherwise writes its tensors in another order.
std::string recipe_as_released(const Recipe& recipe, std::string text);

/// Release 0.1.0 had no family for a base model, a classifier or a reward model. It found their
/// layers by name, which gives another recipe and another order of tensors. This entry of a job's
/// identity tells the two apart, and is null for any other model.
Json::Members::value_type task_identity(const Source& source);
/// Drops the family of such a model if `output` holds a job on it that release 0.1.0 began.
Source for_resuming(Source source, const fs::path& output);

}  // namespace burnish
