#pragma once

// The first release had no family for a base model, a classifier or a reward model. It found their
// layers by name, which gives another recipe and another order of tensors.

#include "model/layer_index.h"

namespace burnish {

/// An entry of a job's identity. Its value is null unless the source is such a model.
Json::Members::value_type task_identity(const Source& source);

/// Drops the source's family if `output` holds a job on that source which the first release began.
Source for_resuming(Source source, const fs::path& output);

}  // namespace burnish
