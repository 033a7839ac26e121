// Replaces this folder's other files in a build without a CUDA compiler.

#include "backend/cuda/gpu.h"
#include "base/error.h"

namespace burnish::cuda {

std::shared_ptr<Gpu> open_gpu(int /*local_rank*/) {
  throw MachineError(
      "This build of Burnish has no CUDA back end. Build it again with nvcc on the PATH, or use "
      "--device cpu.");
}

}  // namespace burnish::cuda
