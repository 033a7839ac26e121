#pragma once

// Reads and writes a chunk, with the widest accesses if it is full and aligned, and element by
// element otherwise. Missing elements read as zero.

#include "backend/cuda/kernels/threads.h"

namespace burnish::cuda {

template <int N>
using Floats = std::array<float, N>;

template <size_t Bytes>
struct alignas(Bytes < 16 ? Bytes : 16) [[gnu::may_alias]] Words {
  uint32_t words[Bytes / 4];

  BURNISH_DEVICE static bool start_at(const void* address) {
    return reinterpret_cast<uintptr_t>(address) % alignof(Words) == 0;
  }
};

template <int N, typename T>
BURNISH_DEVICE std::array<T, N> read(const T* from, int size) {
  using Whole = Words<N * sizeof(T)>;
  if (size >= N && Whole::start_at(from)) {
    const Whole whole = *reinterpret_cast<const Whole*>(from);
    return std::bit_cast<std::array<T, N>>(whole);
  }
  std::array<T, N> values;
  BURNISH_UNROLL
  for (int i = 0; i < N; ++i) values[i] = i < size ? from[i] : T{0};
  return values;
}

template <typename T, size_t N>
BURNISH_DEVICE void write(const std::array<T, N>& values, int size, T* to) {
  using Whole = Words<N * sizeof(T)>;
  if (size >= int{N} && Whole::start_at(to)) {
    *reinterpret_cast<Whole*>(to) = std::bit_cast<Whole>(values);
    return;
  }
  BURNISH_UNROLL
  for (int i = 0; i < int{N}; ++i) {
    if (i < size) to[i] = values[i];
  }
}

template <typename T, size_t N, typename Convert>
BURNISH_DEVICE auto map(const std::array<T, N>& values, Convert convert) {
  std::array<decltype(convert(values[0])), N> result;
  BURNISH_UNROLL
  for (size_t i = 0; i < N; ++i) result[i] = convert(values[i]);
  return result;
}

/// `x` has a weight type.
template <int N>
BURNISH_DEVICE Floats<N> load(const Matrix& x, Chunk chunk) {
  if (x.dtype == DType::kF32) return read<N>(x.at(chunk), chunk.size);
  const auto bits = read<N>(x.at<uint16_t>(chunk), chunk.size);
  return x.dtype == DType::kBF16 ? map(bits, [](uint16_t value) { return from_bf16(value); })
                                 : map(bits, [](uint16_t value) { return from_f16(value); });
}

/// `x` has any float type, or I8.
template <int N>
BURNISH_DEVICE Floats<N> load_any(const Matrix& x, Chunk chunk) {
  if (is_weight_type(x.dtype)) return load<N>(x, chunk);
  return map(read<N>(x.at<uint8_t>(chunk), chunk.size), [&](uint8_t value) {
    return x.dtype == DType::kI8 ? static_cast<float>(static_cast<int8_t>(value))
                                 : kE4M3.from_bits(value);
  });
}

/// Rounds the values to the weight type of `out`.
template <size_t N>
BURNISH_DEVICE void store(const std::array<float, N>& values, const Matrix& out, Chunk chunk) {
  if (out.dtype == DType::kF32) {
    write(values, chunk.size, out.at(chunk));
  } else if (out.dtype == DType::kBF16) {
    write(map(values, [](float x) { return to_bf16(x); }), chunk.size, out.at<uint16_t>(chunk));
  } else {
    write(map(values, [](float x) { return to_f16(x); }), chunk.size, out.at<uint16_t>(chunk));
  }
}

}  // namespace burnish::cuda
