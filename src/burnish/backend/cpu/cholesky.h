#pragma once

#include <string>

#include "backend/cpu/machine.h"

namespace burnish::cpu {

/// Implements Backend::cholesky.
bool cholesky(Machine& machine, const Tensor& a);

/// Returns the kernel family that OpenBLAS chose for this CPU, such as "SkylakeX".
std::string openblas_kernel();

}  // namespace burnish::cpu
