#pragma once

// Marks what both the processor and a GPU run, so that the two cannot come to disagree.

#ifdef __CUDACC__
#define BURNISH_SHARED __host__ __device__ __forceinline__
#else
#define BURNISH_SHARED inline
#endif

#ifdef __CUDA_ARCH__
#define BURNISH_SHARED_CONSTANT __device__ constexpr
#else
#define BURNISH_SHARED_CONSTANT inline constexpr
#endif
