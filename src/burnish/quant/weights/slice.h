#pragma once

#include "quant/weights/stored_weights.h"

namespace burnish {

/// A matrix within a stored weight: a run of its rows, transposed or not, and then some of the rows
/// of that. This finds one expert's projection in any way that experts are stacked.
class Slice {
 public:
  /// The whole weight, which must outlive the slice, as one matrix.
  explicit Slice(const StoredWeight& weight) : Slice(weight, 0, weight.rows()) {}
  /// Matrix `index` of a weight with three axes, or row `index` of one with two.
  static Slice of_stack(const StoredWeight& weight, int64_t index);

  /// Before any `every`.
  [[nodiscard]] Slice transposed() const;
  /// Its decoded values are F32 products, not rounded to the type of their scales.
  [[nodiscard]] Slice unrounded() const;
  /// `count` rows, `step` apart, from `start`.
  [[nodiscard]] Slice every(int64_t step, int64_t start, int64_t count) const;

  /// Each slab of rows passes through `edit`, in F32, as it is read.
  using Edit = std::function<Tensor(Backend& backend, const Tensor& rows)>;
  [[nodiscard]] Slice edited(Edit edit) const;

  [[nodiscard]] const StoredWeight& weight() const { return *weight_; }
  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] int64_t columns() const { return transposed_ ? stored_rows_ : weight_->columns(); }
  /// Whether it is all of the weight, just as that is stored.
  [[nodiscard]] bool is_whole() const { return !transposed_ && !edit_ && rows_ == weight_->rows(); }
  [[nodiscard]] bool is_edited() const { return edit_ != nullptr; }
  [[nodiscard]] bool is_transposed() const { return transposed_; }
  [[nodiscard]] int64_t index_in_stack() const { return stored_first_ / stored_rows_; }
  /// Its rows among all those that `every` chose from, which have no gaps.
  [[nodiscard]] Tensor place_in(const Tensor& rows) const;
  /// What `begin` must be a multiple of.
  [[nodiscard]] int64_t slab_unit() const;

  /// Rows [begin, end), in the weight's dense type. Throws InputError if any is not finite.
  Tensor read(Backend& backend, const StoredWeights& source, int64_t begin, int64_t end) const;
  /// All of it, and still packed where it can be.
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
