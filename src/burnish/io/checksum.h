#pragma once

// A file that is its own checksum: one entry makes its 64-bit words sum to zero.

#include "io/safetensors.h"

namespace burnish {

/// To be listed among the file's tensors.
TensorInfo balance_entry();
/// Once all the others have been written.
void write_balance(SafetensorsWriter& writer);

uint64_t sum_of(const std::vector<WrittenRange>& tallies);
/// Whether all of a file's words give that.
bool sums_to(const File& file, uint64_t sum);

}  // namespace burnish
