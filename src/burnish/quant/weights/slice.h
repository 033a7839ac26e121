#pragma once

#include "quant/weights/stored_weights.h"

namespace burnish {

/// A view of a matrix within a stored weight. It takes a range of the weight's rows, optionally
/// transposes it, and then selects rows from the result. This can address one expert's projection
/// in any layout of stacked experts.
class Slice {
 public:
  /// Views the whole weight as one matrix. The weight must outlive the slice.
  explicit Slice(const StoredWeight& weight) : Slice(weight, 0, weight.rows()) {}
  /// Views matrix `index` of a weight with three axes, or row `index` of a weight with two.
  static Slice of_stack(const StoredWeight& weight, int64_t index);

  /// Returns the transposed view. It must be called before `every`.
  [[nodiscard]] Slice transposed() const;
  /// Returns a view that dequantizes to F32, without rounding to the dtype of the scales.
  [[nodiscard]] Slice unrounded() const;
  /// Selects `count` rows, `step` apart, starting at `start`.
  [[nodiscard]] Slice every(int64_t step, int64_t start, int64_t count) const;

  /// Each slab of rows passes through `edit`, in F32, as it is read.
  using Edit = std::function<Tensor(Backend& backend, const Tensor& rows)>;
  [[nodiscard]] Slice edited(Edit edit) const;

  [[nodiscard]] const StoredWeight& weight() const { return *weight_; }
  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] int64_t columns() const { return transposed_ ? stored_rows_ : weight_->columns(); }
  /// Whether the view is the whole weight, exactly as it is stored.
  [[nodiscard]] bool is_whole() const { return !transposed_ && !edit_ && rows_ == weight_->rows(); }
  [[nodiscard]] bool is_edited() const { return edit_ != nullptr; }
  [[nodiscard]] bool is_transposed() const { return transposed_; }
  [[nodiscard]] int64_t index_in_stack() const { return stored_first_ / stored_rows_; }
  /// Returns a view of this slice's rows within `rows`, a contiguous matrix of all the rows that
  /// `every` selected from.
  [[nodiscard]] Tensor place_in(const Tensor& rows) const;
  /// The `begin` argument of `read` must be a multiple of this number.
  [[nodiscard]] int64_t slab_unit() const;

  /// Returns rows [begin, end) in the weight's dense dtype. Throws InputError if a value is not
  /// finite.
  Tensor read(Backend& backend, const StoredWeights& source, int64_t begin, int64_t end) const;
  /// Loads the whole slice, and keeps it packed where possible.
  Weight load(Backend& backend, const StoredWeights& source) const;

 private:
  Slice(const StoredWeight& weight, int64_t first, int64_t count)
      : weight_(&weight), stored_first_(first), stored_rows_(count), rows_(count) {}

  Tensor read_stored(Backend& backend, const StoredWeights& source, int64_t first,
                     int64_t count) const;

  const StoredWeight* weight_;
  int64_t stored_first_;
  int64_t stored_rows_;
  bool transposed_ = false;
  bool unrounded_ = false;
  int64_t start_ = 0;
  int64_t step_ = 1;
  int64_t rows_;
  Edit edit_;
};

}  // namespace burnish
