#pragma once

// Short hashes that tell whether two runs were given the same input.

#include "model/model.h"

namespace burnish {

std::string fingerprint(const std::string& text);
/// Hashes the samples' tokens, labels and pixels.
std::string fingerprint(std::span<const Sample> samples);

}  // namespace burnish
