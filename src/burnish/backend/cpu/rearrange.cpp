#include "backend/cpu/rearrange.h"

#include <algorithm>

#include "base/threads.h"

namespace burnish::cpu {
namespace {

constexpr int64_t kSide = 64;

// The tile goes through a local buffer, since rows a power of two apart would evict one another.
template <typename T>
void transpose_square(const Tensor& x, int64_t top, int64_t left, int64_t height, int64_t width,
                      const Tensor& out) {
  std::array<T, kSide * kSide> square;
  for (int64_t i = 0; i < height; ++i) {
    const T* row = x.row<T>(top + i) + left;
    for (int64_t j = 0; j < width; ++j) square[j * kSide + i] = row[j];
  }
  for (int64_t j = 0; j < width; ++j) {
    std::copy_n(&square[j * kSide], height, out.row<T>(left + j) + top);
  }
}

}  // namespace

void transpose(const Machine& machine, const Tensor& x, const Tensor& out) {
  const int64_t across = ceil_div(x.columns(), kSide);
  const int64_t size = size_of(x.dtype());
  parallel_for(ceil_div(x.rows(), kSide) * across, 8, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t top = task / across * kSide;
      const int64_t left = task % across * kSide;
      const int64_t height = std::min(kSide, x.rows() - top);
      const int64_t width = std::min(kSide, x.columns() - left);
      if (x.dtype() == DType::kF32) {
        machine.tiles.transpose(reading(x).from(top, left), height, width,
                                writing(out).from(left, top));
      } else if (size == 4) {
        transpose_square<uint32_t>(x, top, left, height, width, out);
      } else if (size == 2) {
        transpose_square<uint16_t>(x, top, left, height, width, out);
      } else {
        transpose_square<uint8_t>(x, top, left, height, width, out);
      }
    }
  });
}

void reorder_symmetric(const Machine& machine, const Tensor& a, std::span<const int32_t> order,
                       std::span<const float> diagonal, const Tensor& out) {
  // With the upper triangle filled in, each row of the result comes from one row of `a`.
  const int64_t size = a.rows();
  parallel_for(ceil_div(size, kSide), 1, [&](int64_t begin, int64_t end) {
    for (int64_t top = begin * kSide; top < end * kSide; top += kSide) {
      const int64_t bottom = std::min(top + kSide, size);
      machine.tiles.transpose(reading(a).from(top, 0), bottom - top, top, writing(a).from(0, top));
      for (int64_t i = top; i < bottom; ++i) {
        for (int64_t j = top; j < i; ++j) a.row<float>(j)[i] = a.row<float>(i)[j];
      }
    }
  });
  parallel_for(size, grain_for(size), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      auto* row = out.row<float>(i);
      // Prefetching the whole row is faster than taking a cache miss on each of its lines.
      const float* source = a.row<float>(order[i]);
      for (int64_t j = 0; j < size; j += 16) __builtin_prefetch(source + j);
      for (int64_t j = 0; j < i; ++j) row[j] = source[order[j]];
      row[i] = diagonal[i];
      // Products run over whole tiles on the diagonal, and stale subnormals would slow them.
      std::fill(row + i + 1, row + std::min(size, i + 4 * kSide), 0.0F);
    }
  });
}

}  // namespace burnish::cpu
