#pragma once

#include <string>

#include "backend/cpu/machine.h"

namespace burnish::cpu {

/// Backend::cholesky.
bool cholesky(Machine& machine, const Tensor& a);

/// The kernel family that OpenBLAS chose for this processor, such as "SkylakeX".
std::string openblas_kernel();

}  // namespace burnish::cpu
