// Linked with the command line, this gives a program whose `--device cuda` is emulated.
// EMULATED_GPU_BYTES sets the size of its memory.

#include <cstdlib>

#include "emulated_gpu.h"

namespace burnish::cuda {

std::shared_ptr<Gpu> open_gpu(int /*place*/) {
  const char* bytes = std::getenv("EMULATED_GPU_BYTES");
  return bytes != nullptr ? std::make_shared<EmulatedGpu>(std::stoll(bytes))
                          : std::make_shared<EmulatedGpu>();
}

}  // namespace burnish::cuda
