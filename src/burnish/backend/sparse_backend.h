#pragma once

#include "backend/backend.h"

namespace burnish {

/// N:M sparsity: `removed` of every `group` consecutive weights in a row are zero. A `group` of 0
/// means unstructured sparsity.
struct Structure {
  int removed = 0;
  int group = 0;

  bool operator==(const Structure&) const = default;
};

/// A block of columns in SparseGPT's sweep. It is laid out like a SweepBlock, but each weight
/// becomes either zero or the value that compensates for the errors so far. A zero weight stays
/// zero.
struct PruneBlock {
  Tensor weights;      // [n, out]. Replaced by the errors.
  Tensor corrections;  // [n, out].
  Tensor factor;       // [n, n].
  /// A mask, [n, out]. If undefined, `structure` decides, or else all weights are kept.
  Tensor kept;
  /// Its group size must divide n. On reaching a group, the sweep removes the weights with the
  /// least |value * factor_jj|, using the values that they would have if all were kept.
  Structure structure;
  Tensor values;  // [n, out], the result.
};

/// Maps the non-zero pattern of four consecutive elements to the bits to store for them, so that a
/// 2:4 format can pad each four to exactly two. It has 16 entries of 4 bits, and the default is the
/// identity.
struct NibbleMap {
  uint64_t table = 0xfedcba9876543210;

  bool operator==(const NibbleMap&) const = default;

  /// Maps both nibbles of a byte.
  [[nodiscard]] constexpr uint8_t operator()(uint8_t bits) const {
    return (table >> bits % 16 * 4) % 16 | (table >> bits / 16 * 4) % 16 << 4;
  }
};

/// Returns the bits that are all clear in +0 and -0. The type must have 1, 2 or 4 bytes.
constexpr uint32_t magnitude_bits(DType dtype) {
  if (!is_float_type(dtype)) return UINT32_MAX;
  return dtype == DType::kF32 ? 0x7fffffff : (dtype == DType::kF8E4M3 ? 0x7f : 0x7fff);
}

/// The kernels that prune and store sparse matrices. Backend's conventions apply.
///
/// A mask is I8, with 1 where a weight is kept and 0 elsewhere. A bitmask is U8, with column k in
/// bit k % 8 of byte k / 8, and no bit set past the last column.
class SparseBackend {
 public:
  virtual ~SparseBackend() = default;

  /// Sets `out` to `value` wherever the mask equals `kept`.
  virtual void masked_fill(const Tensor& mask, bool kept, float value, const Tensor& out) = 0;
  /// Keeps the `count` largest magnitudes of each group, preferring later elements in a tie. Groups
  /// must divide the matrix evenly. A NaN is larger than any number.
  virtual void keep_largest(const Tensor& x, GroupShape group_shape, int64_t count,
                            const Tensor& mask) = 0;
  /// Prunes several independent blocks, which all have the same shape.
  virtual void prune(std::span<const PruneBlock> blocks) = 0;

  // The remaining kernels take elements of 1, 2 or 4 bytes.

  /// Writes the bitmask of the non-zeros of `x`, and returns the number of bits set in each row.
  /// Unless `padding` is the default, the row length must be a multiple of 4.
  virtual std::vector<int64_t> mark_nonzeros(const Tensor& x, NibbleMap padding,
                                             const Tensor& bitmask) = 0;
  /// These convert between a matrix and one row of the elements whose bits are set. The elements of
  /// row i are values[starts[i]] up to values[starts[i + 1]].
  virtual void compact(const Tensor& x, const Tensor& bitmask, std::span<const int64_t> starts,
                       const Tensor& values) = 0;
  virtual void expand(const Tensor& values, const Tensor& bitmask, std::span<const int64_t> starts,
                      const Tensor& out) = 0;
};

}  // namespace burnish
