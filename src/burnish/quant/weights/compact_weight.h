#pragma once

#include "ops/sparse.h"

namespace burnish {

/// A sparse weight that is kept in memory as its non-zeros and a bitmask. To multiply by it, each
/// thread expands a slab of rows into its cache.
class CompactWeight {
 public:
  /// Returns null unless the compact form is smaller. Only dense weights and codes that are stored
  /// in bytes can be compacted.
  static std::shared_ptr<const CompactWeight> of(Backend& backend, const Weight& weight);

  /// Returns x weight^T + bias, like ops::linear.
  Tensor multiply(Backend& backend, const Tensor& x, const Tensor& bias) const;

  [[nodiscard]] int64_t bytes() const {
    return values_.storage_bytes() + marks_.bitmask.storage_bytes();
  }

 private:
  [[nodiscard]] Weight expand(Backend& backend, int64_t begin, int64_t end) const;

  Tensor values_;
  ops::IndexedBitmask marks_;
  int64_t columns_ = 0;
  /// For a quantized weight, this holds everything but the codes, with one row of scales per row.
  std::optional<PackedWeight> packed_;
};

}  // namespace burnish
