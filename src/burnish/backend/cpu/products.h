#pragma once

#include "backend/cpu/machine.h"

// The matrix products of Backend.
namespace burnish::cpu {

void gemm(Machine& machine, const Tensor& a, const Tensor& b, GemmOptions options, const Tensor& c);
void syrk(Machine& machine, const Tensor& x, const Tensor& sum);
void linear(Machine& machine, const Tensor& x, const Weight& weight, const Tensor& bias,
            const Tensor& out);

}  // namespace burnish::cpu
