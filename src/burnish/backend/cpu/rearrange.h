#pragma once

#include "backend/cpu/machine.h"

// The kernels of Backend that move elements across rows.
namespace burnish::cpu {

void transpose(const Machine& machine, const Tensor& x, const Tensor& out);
void reorder_symmetric(const Machine& machine, const Tensor& a, std::span<const int32_t> order,
                       std::span<const float> diagonal, const Tensor& out);

}  // namespace burnish::cpu
