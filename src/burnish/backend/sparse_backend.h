#pragma once

#include "backend/backend.h"

namespace burnish {

/// N:M sparsity: `removed` of every `group` neighbours in a row are zero. No group, no structure.
struct Structure {
  int removed = 0;
  int group = 0;

  bool operator==(const Structure&) const = default;
};

/// One step of SparseGPT's sweep. It is laid out like a SweepBlock, but each weight becomes either
/// zero or the value that makes up for the errors so far. One that is zero already stays so.
struct PruneBlock {
  Tensor weights;      // [n, out]. Replaced by the errors.
  Tensor corrections;  // [n, out].
  Tensor factor;       // [n, n].
  Tensor kept;  // A mask, [n, out]. Undefined keeps all, or leaves the choice to `structure`.
  /// Its group divides n. As the sweep reaches one, it removes those with the least
  /// |value * factor_jj|, by the values that they would have if all were kept.
  Structure structure;
  Tensor values;  // [n, out], the result.
};

/// For each way in which four neighbours can be non-zero, the bits to store: 16 entries of 4 bits.
struct Fours {
  uint64_t table = 0xfedcba9876543210;

  bool operator==(const Fours&) const = default;

  /// For a byte's two halves.
  [[nodiscard]] constexpr uint8_t operator()(uint8_t bits) const {
    return (table >> bits % 16 * 4) % 16 | (table >> bits / 16 * 4) % 16 << 4;
  }
};

/// The bits that are all clear in a zero of that type, which has 1, 2 or 4 bytes.
constexpr uint32_t magnitude_bits(DType dtype) {
  if (!is_float_type(dtype)) return UINT32_MAX;
  return dtype == DType::kF32 ? 0x7fffffff : (dtype == DType::kF8E4M3 ? 0x7f : 0x7fff);
}

/// The kernels that prune and store sparse matrices, on the terms of Backend.
///
/// A mask is I8, with 1 where a weight is kept and 0 elsewhere. A bitmask is U8, with column k in
/// bit k % 8 of byte k / 8, and no bit set past the last column.
class SparseBackend {
 public:
  virtual ~SparseBackend() = default;

  /// Sets the entries of `out` that are `kept`, or else those that are not, to `value`.
  virtual void masked_fill(const Tensor& mask, bool kept, float value, const Tensor& out) = 0;
  /// Keeps the `count` largest magnitudes of each part, and among equals the later ones. The parts
  /// are all whole. A NaN is larger than any number.
  virtual void keep_largest(const Tensor& x, GroupShape part, int64_t count,
                            const Tensor& mask) = 0;
  /// Independent ones, all of the same shape.
  virtual void prune(std::span<const PruneBlock> blocks) = 0;

  // These take elements of 1, 2 or 4 bytes.

  /// Returns the number of bits set in each row. Unless `fours` is the default, 4 divides a row.
  virtual std::vector<int64_t> mark_nonzeros(const Tensor& x, Fours fours,
                                             const Tensor& bitmask) = 0;
  /// Between a matrix and its marked elements, in one row. Row i has those from starts[i] up to
  /// starts[i + 1].
  virtual void compact(const Tensor& x, const Tensor& bitmask, std::span<const int64_t> starts,
                       const Tensor& values) = 0;
  virtual void expand(const Tensor& values, const Tensor& bitmask, std::span<const int64_t> starts,
                      const Tensor& out) = 0;
};

}  // namespace burnish
