#pragma once

#include "backend/links.h"
#include "backend/nvidia/streams.h"

namespace burnish::cuda {

/// Links the current GPU, which no other rank may have, by NCCL. `owner` keeps the stream alive.
Linkage link_by_nccl(const Introductions& ranks, const Stream& stream, std::shared_ptr<void> owner);

}  // namespace burnish::cuda
