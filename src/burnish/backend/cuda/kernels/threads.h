#pragma once

// The hardware intrinsics that the kernels use. Without nvcc they are only declared. The tests
// define them with one fiber for each thread, and so run the same kernels on a CPU.

#include "backend/cuda/kernel.h"

#ifdef __CUDACC__
#define BURNISH_DEVICE __device__ __forceinline__
#define BURNISH_BLOCK_MEMORY __shared__
#define BURNISH_UNROLL _Pragma("unroll")
#define BURNISH_KEEP_LOOP _Pragma("unroll 1")
#else
#define BURNISH_DEVICE inline
#define BURNISH_BLOCK_MEMORY static thread_local
#define BURNISH_UNROLL
#define BURNISH_KEEP_LOOP
#endif

namespace burnish::cuda {

/// A lane's fragment of a 16 x 16 BF16 matrix, two values to a word. Lane 4g + t has columns 2t and
/// 2t + 1 of row g in each 8 x 8 quarter: top left, bottom left, top right, bottom right.
using Fragment = std::array<uint32_t, 4>;
/// A lane's fragment of a 16 x 8 F32 accumulator: columns 2t and 2t + 1 of row g, then of row g +
/// 8.
using Sums = std::array<float, 4>;

#ifdef __CUDACC__

BURNISH_DEVICE int thread_index() { return threadIdx.x; }
BURNISH_DEVICE int block_index() { return blockIdx.x; }
BURNISH_DEVICE int block_count() { return gridDim.x; }
BURNISH_DEVICE void sync_block() { __syncthreads(); }

BURNISH_DEVICE uint32_t swap_word(uint32_t word, int lanes) {
  return __shfl_xor_sync(~0U, word, lanes);
}

BURNISH_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
BURNISH_DEVICE float fast_log2(float x) { return __log2f(x); }
BURNISH_DEVICE int count_bits(uint32_t x) { return __popc(x); }

BURNISH_DEVICE Fragment load_quarters(const uint16_t* row, bool transposed) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  Fragment x;
  if (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(address)
                 : "memory");
  }
  return x;
}

BURNISH_DEVICE void multiply_add(const Fragment& a, uint32_t b_left, uint32_t b_right, Sums& c) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right));
}

#else

int thread_index();
int block_index();
int block_count();
/// Waits for all the threads of the block.
void sync_block();

/// Returns the word of the lane whose number is this lane's XOR `lanes`. The whole warp must call
/// this together, and also `load_quarters` and `multiply_add`.
uint32_t swap_word(uint32_t word, int lanes);

/// On a GPU, these are accurate to about two ulps.
inline float fast_exp2(float x) { return std::exp2(x); }
inline float fast_log2(float x) { return std::log2(x); }
inline int count_bits(uint32_t x) { return std::popcount(x); }

/// Does `ldmatrix`. Lane 8q + r gives the shared-memory address of row r of quarter q. With
/// `transposed`, each quarter is transposed.
Fragment load_quarters(const uint16_t* row, bool transposed);
/// c += a b^T, where b is 8 x 16 and given as its two quarters.
void multiply_add(const Fragment& a, uint32_t b_left, uint32_t b_right, Sums& c);

#endif

}  // namespace burnish::cuda
