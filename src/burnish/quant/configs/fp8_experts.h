#pragma once

#include "io/checkpoint.h"

namespace burnish {

/// Presents stacked FP8 or FP4 experts, such as `<experts>.gate_up_proj` with
/// `gate_up_proj_scale_inv`, as the separate layers `<experts>.<number>.<projection>`, with the
/// same codes and scales. The stacks may be [experts, out, in] or [experts, in, out]. `block_rows`
/// is the number of output channels that share a scale, or 0 if the scales are not per block.
/// Throws UnsupportedFormat for a stack that cannot be split like this.
void split_fp8_experts(Checkpoint& checkpoint, int64_t block_rows);

}  // namespace burnish
