#pragma once

#include "burnish/compress.h"

namespace burnish::cli {

/// Returns a dry run's listing of what each selector matched and how each module is compressed.
/// Names that differ only in their numbers share a line, as in "model.layers.{0-29}.mlp.up_proj".
std::string plan_text(const CompressResult& plan);

}  // namespace burnish::cli
