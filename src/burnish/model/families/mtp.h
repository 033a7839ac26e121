#pragma once

#include "model/layer_index.h"

namespace burnish {

/// Returns the source with its first multi-token prediction (MTP) layer as one more block, so that
/// the layer is planned and calibrated like the others. The result's last block does not lead to
/// the head, and so it gives no logits. Throws InputError if there is no MTP layer that can be run.
Source with_mtp_block(const Source& source);

}  // namespace burnish
