#pragma once

#include <cuda_runtime_api.h>

#include "backend/cuda/kernel.h"

namespace burnish::cuda {

cudaError_t launch_kernel(const Kernel& kernel, int blocks, cudaStream_t stream);

}  // namespace burnish::cuda
