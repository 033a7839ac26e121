#pragma once

// The products that run on tensor cores. Those multiply BF16 and add in F32, so each operand is
// split into `terms` BF16 numbers. One is what a runtime computes with. Two keep 16 bits, and take
// three products, or two beside a weight that is BF16 itself.

#include "backend/cuda/call.h"

namespace burnish::cuda {

/// `x`, which is on the GPU. It is split only once, and its terms live as long as the result.
Tensor keeping_terms(const Tensor& x);

/// `rest` is as in Decode, and may be undefined.
void decode(Call& call, const Weight& weight, const Tensor& out, const Tensor& rest = {});

void gemm(Call& call, int terms, const Product& product, GemmOptions options);
void gemm_each(Call& call, std::span<const Product> products, GemmOptions options);
void linear(Call& call, int terms, const Tensor& x, const Weight& weight, const Tensor& bias,
            const Tensor& out);
void syrk(Call& call, int terms, const Tensor& x, const Tensor& sum);
/// Throws InputError for heads wider than kMaxHeadDim.
void require_narrow_heads(int64_t width);
void attention(Call& call, int terms, const AttentionShape& shape,
               std::span<const AttentionSequence> sequences);

}  // namespace burnish::cuda
