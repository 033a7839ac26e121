#pragma once

// The products that run on tensor cores. Those multiply BF16 and add in F32, so each operand is
// split into `terms` BF16 numbers. One is what a runtime computes with. Two keep 16 bits, and take
// three products, or two beside a weight that is BF16 itself.

#include "backend/cuda/call.h"

namespace burnish::cuda {

/// `rest` is as in Decode, and may be undefined.
void decode(Call& call, const Weight& weight, const Tensor& out, const Tensor& rest = {});

/// With one term of each.
void approximate_gemm(Call& call, const Tensor& a, const Tensor& b, GemmOptions options,
                      const Tensor& c);
void linear(Call& call, int terms, const Tensor& x, const Weight& weight, const Tensor& bias,
            const Tensor& out);
void syrk(Call& call, int terms, const Tensor& x, const Tensor& sum);
/// Throws InputError for heads wider than kMaxHeadDim.
void attention(Call& call, int terms, const AttentionShape& shape,
               std::span<const AttentionSequence> sequences);

}  // namespace burnish::cuda
