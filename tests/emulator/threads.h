#pragma once

#include <functional>

namespace burnish::cuda {

/// Runs `body` as each thread of each block, with kernels/threads.h defined as the PTX manual has
/// it. One warp runs as far as it can before the next starts, so a missing barrier shows. Aborts if
/// threads wait for one another for ever.
void emulate_blocks(int blocks, int threads, const std::function<void()>& body);

}  // namespace burnish::cuda
