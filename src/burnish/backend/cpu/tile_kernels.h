#pragma once

#include <cstdint>

namespace burnish::cpu {

/// A row-major matrix in someone else's memory.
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

/// Products in 16-bit integers, of which x86 multiplies twice as many at once as of floats.
///
/// Each row of `a` and column of `b` is scaled to a length of nearly 2^15 and rounded. No sum can
/// then overflow, by Cauchy and Schwarz, and so all are exact. Two neighbours in depth share the
/// place of one float, and one more place after the last holds the unit. Lengths have to lie
/// between 1e-18 and 1e19: a shorter one loses digits, and a longer one gives NaN.
struct PairKernels {
  /// The places that so many values take, without the unit.
  static constexpr int64_t places(int64_t depth) { return (depth + 1) / 2; }

  void (*round_row)(const float* x, int64_t depth, float* out);
  void (*round_panel)(const float* panel, int64_t depth, float* out);
  /// The tile's depth counts places.
  void (*multiply)(const Tile& tile);
};

/// The single-threaded SIMD core of matrix products.
struct TileKernels {
  /// The largest tile.
  int64_t rows;
  int64_t columns;
  /// The floats of a vector, and so the fewest rows that transpose at full speed.
  int64_t lanes;
  void (*multiply)(const Tile& tile);
  /// `x` is [rows, columns] and `out` [columns, rows].
  void (*transpose)(Strided<const float> x, int64_t rows, int64_t columns, Strided<float> out);
  /// Makes panels of the [depth, width] matrix `x`, one after another. Zeros fill up the last.
  void (*pack)(Strided<const float> x, int64_t depth, int64_t width, float* panels);
  /// The same from that matrix's transpose, [width, depth].
  void (*pack_transposed)(Strided<const float> x, int64_t depth, int64_t width, float* panels);
  /// Null where they would be no faster.
  const PairKernels* pairs;
};

/// The version for the best instruction set that this processor has.
const TileKernels& tile_kernels();

}  // namespace burnish::cpu
