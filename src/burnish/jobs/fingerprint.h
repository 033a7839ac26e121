#pragma once

// Short texts that tell whether two runs were given the same input.

#include "jobs/job.h"

namespace burnish {

std::string fingerprint(const std::string& text);
/// With their labels and pixels.
std::string fingerprint(std::span<const TokenRow> rows);
/// Of its config and tensors, which it reads through as `check_values` does.
std::string fingerprint(Job& job, const Checkpoint& checkpoint);

}  // namespace burnish
