#pragma once

#include "recipe/itinerary.h"

namespace burnish {

/// All of a result that follows from the plans alone, as it is before any sparse storage.
CompressResult describe_plans(const Recipe& recipe, const Itinerary& itinerary,
                              const Source& source);
/// Brings it up to date with a plan of storage.
void describe_storage(const Plan& plan, const Source& source, CompressResult& result);

}  // namespace burnish
