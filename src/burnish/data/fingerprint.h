#pragma once

// Short texts that tell whether two runs were given the same input.

#include "model/model.h"

namespace burnish {

std::string fingerprint(const std::string& text);
/// With their labels and pixels.
std::string fingerprint(std::span<const Sample> rows);

}  // namespace burnish
