#pragma once

#include <functional>

namespace burnish::cuda {

/// Runs `body` as each thread of each block, with the intrinsics of kernels/threads.h defined as in
/// the PTX manual. One warp runs as far as it can before the next starts, which exposes a missing
/// barrier. Aborts on a deadlock.
void emulate_blocks(int blocks, int threads, const std::function<void()>& body);

}  // namespace burnish::cuda
