#pragma once

#include "recipe/lineup.h"

namespace burnish {

/// What keeps transformers from loading a checkpoint as it is meant.
std::vector<Limit> transformers_limits(const Lineup& lineup);

}  // namespace burnish
