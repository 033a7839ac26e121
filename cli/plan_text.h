#pragma once

#include "burnish/compress.h"

namespace burnish::cli {

/// What each selector matched and what is done to each module, for a dry run. Names that differ
/// only in their numbers share a line, as in "model.layers.{0-29}.mlp.up_proj".
std::string plan_text(const CompressResult& plan);

}  // namespace burnish::cli
