#pragma once

// compressed-tensors' `sparse-bitmask` and `sparse-24-bitmask`, last supported in its release 0.14.
// Each replaces a single tensor, either dense weights or one-byte codes, with several component
// tensors. A bitmask format therefore applies underneath a quantization Format.

#include "io/checkpoint.h"
#include "ops/sparse.h"
#include "quant/weights/slabs.h"

namespace burnish {

struct BitmaskFormat {
  std::string_view name;
  /// If true, two values are stored for each group of four. Otherwise exactly the non-zeros are
  /// stored.
  bool two_of_four;
};
inline constexpr BitmaskFormat kBitmask{"sparse-bitmask", false};
inline constexpr BitmaskFormat kBitmask24{"sparse-24-bitmask", true};

/// Everything that determines the names, dtypes and shapes of a sparse tensor's components.
struct SparseTensor {
  const BitmaskFormat* format = nullptr;
  /// The prefix of the components' names, such as "model.layers.0.mlp.up_proj". It may be empty.
  std::string stem;
  TensorInfo dense;
  int64_t count = 0;  // The number of stored values.

  [[nodiscard]] int64_t columns() const { return dense.shape.back(); }
  [[nodiscard]] int64_t rows() const { return element_count(dense.shape) / columns(); }
  [[nodiscard]] std::vector<TensorInfo> layout() const;
};

/// Returns the bitmask of the values that `format` would store for `rows`. Returns nothing if the
/// format needs 2:4 sparsity and the rows lack it.
std::optional<ops::IndexedBitmask> mark_rows(Backend& backend, const BitmaskFormat& format,
                                             const Tensor& rows);

/// Writes to `sink` the components for the rows that start at `begin`. `start` is the number of
/// values stored for the earlier rows.
void store_sparse_rows(Backend& backend, const SparseTensor& tensor, int64_t begin, int64_t start,
                       const Tensor& rows, const ops::IndexedBitmask& marks,
                       const TensorSink& sink);

/// Whether a module's weight is in one of these formats.
bool is_stored_sparse(const TensorStore& store, const std::string& stem);
/// Reads the shapes of the components under `stem`. Throws InputError unless they match the format.
SparseTensor describe_sparse(const TensorStore& store, const std::string& stem,
                             const BitmaskFormat& format);
/// Fills `out` with the dense rows that start at `begin`. Throws InputError if the components
/// contradict each other.
void load_sparse_rows(Backend& backend, const TensorStore& store, const SparseTensor& tensor,
                      int64_t begin, const Tensor& out);

/// Makes the checkpoint present each sparse tensor as a dense one, and returns how many there are.
/// `format` is the format that the config names, or null. Throws InputError if it does not match
/// the tensors.
int64_t expand_sparse_tensors(Checkpoint& checkpoint, const BitmaskFormat* format);

}  // namespace burnish
