// The one file that nvcc compiles: an entry point for each kernel.

#include "backend/cuda/kernels/all.h"
#include "backend/cuda/nvidia/launch.h"

namespace burnish::cuda {

template <typename Arguments>
__global__ void __launch_bounds__(kThreadsOf<Arguments>)
    enter(const __grid_constant__ Arguments kernel) {
  if constexpr (ChunkKernel<Arguments>) {
    const int index = block_index() * kBlock + thread_index();
    if (index < kernel.chunks.count) run(kernel, index);
  } else {
    run(kernel);
  }
}

cudaError_t launch_kernel(const Kernel& kernel, int blocks, cudaStream_t stream) {
  return std::visit(
      [&]<typename Arguments>(Arguments arguments) {
        void* list[] = {&arguments};
        return cudaLaunchKernel(enter<Arguments>, blocks, kThreadsOf<Arguments>, list, 0, stream);
      },
      kernel);
}

}  // namespace burnish::cuda
