#pragma once

// Short texts that tell whether two runs were given the same input.

#include "nn/model.h"

namespace burnish {

std::string fingerprint(const std::string& text);
/// With their labels and pixels.
std::string fingerprint(std::span<const TokenRow> rows);

}  // namespace burnish
