#pragma once

#include "io/checkpoint.h"

namespace burnish {

/// Shows stacks of FP8 or FP4 experts, `<experts>.gate_up_proj` with `gate_up_proj_scale_inv` and
/// the like, as the separate layers `<experts>.<number>.<projection>`, with the same codes and
/// scales. The stacks may be [experts, out, in] or [experts, in, out]. `block_rows` is the number
/// of outputs that share a scale, or 0 if the scales are not those of blocks. Throws
/// UnsupportedFormat for a stack that cannot be split in that way.
void split_fp8_experts(Checkpoint& checkpoint, int64_t block_rows);

}  // namespace burnish
