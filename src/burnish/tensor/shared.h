#pragma once

// BURNISH_SHARED marks functions that are compiled for both the CPU and the GPU, so that the two
// round identically.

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

namespace burnish {

/// The minimum and maximum of two numbers that are not NaN, as one instruction on either device.
#ifdef __CUDA_ARCH__
BURNISH_SHARED float lesser(float a, float b) { return fminf(a, b); }
BURNISH_SHARED float greater(float a, float b) { return fmaxf(a, b); }
#else
inline float lesser(float a, float b) { return b < a ? b : a; }
inline float greater(float a, float b) { return a < b ? b : a; }
#endif

}  // namespace burnish
