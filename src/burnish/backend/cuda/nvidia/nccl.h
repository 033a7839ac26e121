#pragma once

#include "backend/communicator.h"
#include "backend/cuda/nvidia/streams.h"

namespace burnish::cuda {

/// Connects the current GPU to the other ranks' GPUs with NCCL. No other rank may use this GPU.
/// `owner` keeps the stream alive.
CommunicatorSetup connect_by_nccl(const Bootstrap& ranks, const Stream& stream,
                                  std::shared_ptr<void> owner);

}  // namespace burnish::cuda
