#pragma once

#include <optional>

#include "backend/backend.h"
#include "base/random.h"

namespace burnish {

/// A square matrix M that multiplies each block of `size` values in a row. It is kept as
/// diag(signs) (core ⊗ H), with H the normalised Hadamard matrix of Sylvester, so that most or all
/// of the product is a fast transform.
class Rotation {
 public:
  /// Nothing unless `size` is a power of two.
  static std::optional<Rotation> hadamard(int64_t size);
  /// With random signs. Nothing unless Paley's constructions, doubled, reach that size.
  static std::optional<Rotation> random_hadamard(int64_t size, Random& random);
  /// An orthogonal matrix of any size: the cosine transform, with random signs.
  static Rotation random_orthogonal(int64_t size, Random& random);
  /// `factor` times an F32 matrix, which need not be orthogonal.
  static Rotation from_matrix(const Tensor& matrix, float factor);

  [[nodiscard]] int64_t size() const { return size_; }

  /// x M, or x M^T, in F32.
  Tensor operator()(Backend& backend, const Tensor& x, bool transposed) const;

 private:
  Rotation(int64_t size, Tensor core, std::vector<float> signs)
      : size_(size), core_(std::move(core)), signs_(std::move(signs)) {}

  Tensor flip(Backend& backend, const Tensor& blocks) const;
  Tensor mix(Backend& backend, const Tensor& blocks, bool transposed) const;

  int64_t size_;
  Tensor core_;               // Undefined for 1 x 1.
  std::vector<float> signs_;  // Empty for none.
};

}  // namespace burnish
