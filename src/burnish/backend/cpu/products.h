#pragma once

#include "backend/cpu/machine.h"

// The matrix products of Backend.
namespace burnish::cpu {

/// Whether a compute type runs on Int16Kernels, where the CPU has them. Every other product is in
/// float32, since this back end has no BF16 kernel.
constexpr bool uses_int16(ComputeType type) { return type == ComputeType::kAny16Bit; }

void gemm(Machine& machine, const Tensor& a, const Tensor& b, GemmOptions options, const Tensor& c);
void syrk(Machine& machine, const Tensor& x, const Tensor& sum, ComputeType type);
void linear(Machine& machine, const Tensor& x, const Weight& weight, const Tensor& bias,
            const Tensor& out, ComputeType type);

}  // namespace burnish::cpu
