#pragma once

// The matrix products that run on tensor cores, which multiply BF16 and accumulate in F32. Each
// operand is split into `terms` BF16 numbers. One term is ordinary BF16 arithmetic. Two terms keep
// 16 significant bits and take three products, or two if the weight is already BF16.

#include "backend/cuda/call.h"

namespace burnish::cuda {

/// Returns the number of BF16 terms that a compute type splits each operand into.
constexpr int bf16_terms(ComputeType type) { return type == ComputeType::kFloat32 ? 2 : 1; }

/// Implements Backend::with_cast_cache for a tensor on the GPU.
Tensor with_cast_cache(const Tensor& x);

/// `rest` is as in Decode, and may be undefined.
void decode(Call& call, const Weight& weight, const Tensor& out, const Tensor& rest = {});

void gemm(Call& call, int terms, const Product& product, GemmOptions options);
void gemm_each(Call& call, std::span<const Product> products, GemmOptions options);
void linear(Call& call, int terms, const Tensor& x, const Weight& weight, const Tensor& bias,
            const Tensor& out);
void syrk(Call& call, int terms, const Tensor& x, const Tensor& sum);

}  // namespace burnish::cuda
