#pragma once

#include "recipe/plan.h"

namespace burnish {

/// All of a result that follows from the plan alone.
CompressResult describe_plan(const Recipe& recipe, const Plan& plan, const Source& source);

}  // namespace burnish
