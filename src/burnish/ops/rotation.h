#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "backend/backend.h"
#include "base/random.h"

namespace burnish {

/// A square matrix M that multiplies each block of `size` values in a row. It is kept as
/// diag(signs) (core ⊗ H), with H the normalised Hadamard matrix of Sylvester, so that most or all
/// of the product is a fast transform. The core is computed when first used. Thread-safe.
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

  /// What it holds once it has been used.
  [[nodiscard]] int64_t bytes() const {
    return core_ ? core_->order * core_->order * size_of(DType::kF32) : 0;
  }

  /// x M, or x M^T, in F32.
  Tensor operator()(Backend& backend, const Tensor& x, bool transposed) const;

 private:
  struct Core {
    using Entry = std::function<double(int64_t row, int64_t column)>;

    Core(int64_t order, double factor, Entry entry)
        : order(order), factor(factor), entry(std::move(entry)) {}

    int64_t order;
    double factor;
    Entry entry;
    std::once_flag computed;
    Tensor matrix;
  };

  static std::shared_ptr<Core> paley(int64_t size);

  Rotation(int64_t size, std::shared_ptr<Core> core, std::vector<float> signs)
      : size_(size), core_(std::move(core)), signs_(std::move(signs)) {}

  [[nodiscard]] const Tensor& core() const;
  Tensor flip(Backend& backend, const Tensor& blocks) const;
  Tensor mix(Backend& backend, const Tensor& blocks, bool transposed) const;

  int64_t size_;
  std::shared_ptr<Core> core_;  // Null for 1 x 1.
  std::vector<float> signs_;    // Empty for none.
};

}  // namespace burnish
