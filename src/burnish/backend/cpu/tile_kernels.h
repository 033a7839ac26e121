#pragma once

#include <cstdint>

namespace burnish::cpu {

/// A non-owning view of a row-major matrix.
template <typename T>
struct Strided {
  T* data;
  int64_t stride;

  [[nodiscard]] Strided from(int64_t row, int64_t column) const {
    return {data + row * stride + column, stride};
  }
};

/// c = alpha * a b, or c += alpha * a b, for a `c` small enough to be summed in registers.
/// Every element is summed in order of depth, so it does not matter where the tiles' edges fall.
struct Tile {
  Strided<const float> a;  // [rows, depth]
  const float* b;          // A panel: [depth, TileKernels::columns], aligned and fully initialised.
  Strided<float> c;        // [rows, columns]
  int64_t rows;
  int64_t columns;
  int64_t depth;
  float alpha = 1;
  bool accumulate = false;
};

/// Matrix products in 16-bit integers, of which x86 multiplies twice as many at once as floats.
///
/// Each row of `a` and column of `b` is scaled to a Euclidean norm of nearly 2^15 and rounded. By
/// the Cauchy-Schwarz inequality no sum can then overflow, so all sums are exact. Two consecutive
/// values share the storage of one float, and one more float after the last holds the scale. Norms
/// must lie between 1e-18 and 1e19: a smaller one loses digits, and a larger one gives NaN.
struct Int16Kernels {
  /// Returns the number of floats that `depth` values take, not counting the scale.
  static constexpr int64_t pair_count(int64_t depth) { return (depth + 1) / 2; }

  void (*round_row)(const float* x, int64_t depth, float* out);
  void (*round_panel)(const float* panel, int64_t depth, float* out);
  /// The tile's depth counts pairs of values.
  void (*multiply)(const Tile& tile);
};

/// The single-threaded SIMD core of matrix products.
struct TileKernels {
  /// The size of the largest tile.
  int64_t rows;
  int64_t columns;
  /// The number of floats in a vector, which is also the fewest rows that transpose at full speed.
  int64_t lanes;
  void (*multiply)(const Tile& tile);
  /// `x` is [rows, columns] and `out` [columns, rows].
  void (*transpose)(Strided<const float> x, int64_t rows, int64_t columns, Strided<float> out);
  /// Packs the [depth, width] matrix `x` into consecutive panels. The last panel is padded with
  /// zeros.
  void (*pack)(Strided<const float> x, int64_t depth, int64_t width, float* panels);
  /// Like `pack`, but `x` is the transpose, [width, depth].
  void (*pack_transposed)(Strided<const float> x, int64_t depth, int64_t width, float* panels);
  /// Null on CPUs where 16-bit integers would be no faster.
  const Int16Kernels* int16;
};

/// Returns the kernels for the best instruction set that this CPU has.
const TileKernels& tile_kernels();

}  // namespace burnish::cpu
