#pragma once

// Self-checking safetensors files: an extra "balance" tensor makes the file's 64-bit words sum to
// zero.

#include "io/tensor_file.h"

namespace burnish {

/// Returns the balance tensor, which must be listed among the file's tensors.
TensorInfo balance_entry();
/// Writes the balance tensor. Call it after all other tensors have been written.
void write_balance(TensorFileWriter& writer);

uint64_t sum_of(const std::vector<WrittenRange>& written_ranges);
/// Whether the file's 64-bit words add up to `sum`.
bool sums_to(const File& file, uint64_t sum);

}  // namespace burnish
