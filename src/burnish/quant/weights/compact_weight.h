#pragma once

#include "ops/sparse.h"

namespace burnish {

/// A weight that waits in memory as its non-zeros and a bitmask. Each thread expands a slab of rows
/// into its cache to multiply it.
class CompactWeight {
 public:
  /// Null unless that is smaller, as it can be for dense weights and for codes of a whole byte.
  static std::shared_ptr<const CompactWeight> of(Backend& backend, const Weight& weight);

  /// x weight^T + bias, as by ops::linear.
  Tensor multiply(Backend& backend, const Tensor& x, const Tensor& bias) const;

  [[nodiscard]] int64_t bytes() const {
    return values_.storage_bytes() + marks_.bitmask.storage_bytes();
  }

 private:
  [[nodiscard]] Weight expand(Backend& backend, int64_t begin, int64_t end) const;

  Tensor values_;
  ops::IndexedBitmask marks_;
  int64_t columns_ = 0;
  std::optional<PackedWeight> packed_;  // With no streams, and a band for each row.
};

}  // namespace burnish
