#pragma once

#include <functional>
#include <mutex>
#include <optional>

#include "backend/backend.h"
#include "base/random.h"

namespace burnish {

/// A square matrix M that multiplies each block of `size` values in a row. It is stored as
/// diag(signs) (core ⊗ H), where H is the normalised Sylvester Hadamard matrix, so that most or all
/// of the product is a fast Hadamard transform. The core is computed on first use. Thread-safe.
class Rotation {
 public:
  /// Returns the Hadamard matrix, or nullopt unless `size` is a power of two.
  static std::optional<Rotation> hadamard(int64_t size);
  /// Returns a Hadamard matrix with random signs, or nullopt unless `size` is a power of two, or a
  /// power of two times the order of a Paley construction.
  static std::optional<Rotation> random_hadamard(int64_t size, Random& random);
  /// Returns an orthogonal matrix of any size: the discrete cosine transform, with random signs.
  static Rotation random_orthogonal(int64_t size, Random& random);
  /// Returns `factor` times an F32 matrix, which need not be orthogonal.
  static Rotation from_matrix(const Tensor& matrix, float factor);

  [[nodiscard]] int64_t size() const { return size_; }

  /// Returns the memory that the core takes once it has been computed.
  [[nodiscard]] int64_t bytes() const {
    return core_ ? core_->order * core_->order * size_of(DType::kF32) : 0;
  }

  /// Returns x M, or x M^T if `transposed`, in F32.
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
  Tensor apply_signs(Backend& backend, const Tensor& blocks) const;
  Tensor apply_core(Backend& backend, const Tensor& blocks, bool transposed) const;

  int64_t size_;
  std::shared_ptr<Core> core_;  // Null if the core is 1 x 1.
  std::vector<float> signs_;    // Empty if no signs are flipped.
};

}  // namespace burnish
