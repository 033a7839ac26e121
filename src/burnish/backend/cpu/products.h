#pragma once

#include "backend/cpu/machine.h"

// The matrix products of Backend.
namespace burnish::cpu {

/// The second allows PairKernels.
enum class Precision { kExact, kApproximate };

void gemm(Machine& machine, const Tensor& a, const Tensor& b, GemmOptions options, const Tensor& c,
          Precision precision = Precision::kExact);
void syrk(Machine& machine, const Tensor& x, const Tensor& sum, Precision precision);
void linear(Machine& machine, const Tensor& x, const Weight& weight, const Tensor& bias,
            const Tensor& out, Precision precision);

}  // namespace burnish::cpu
