#pragma once

#include "backend/communicator.h"
#include "backend/cuda/nvidia/streams.h"

namespace burnish::cuda {

/// Links the current GPU, which no other rank may have, by NCCL. `owner` keeps the stream alive.
CommunicatorSetup connect_by_nccl(const Bootstrap& ranks, const Stream& stream,
                                  std::shared_ptr<void> owner);

}  // namespace burnish::cuda
