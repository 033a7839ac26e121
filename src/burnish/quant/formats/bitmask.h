#pragma once

// compressed-tensors' `sparse-bitmask` and `sparse-24-bitmask`, last known to its release 0.14.
// They stand in for one tensor, dense weights or a byte for each code, and so lie beneath a Format.

#include "io/checkpoint.h"
#include "ops/sparse.h"
#include "quant/weights/slabs.h"

namespace burnish {

struct BitmaskFormat {
  std::string_view name;
  bool two_of_four;  // Each four values have two places. Otherwise each non-zero one has its own.
};
inline constexpr BitmaskFormat kBitmask{"sparse-bitmask", false};
inline constexpr BitmaskFormat kBitmask24{"sparse-24-bitmask", true};

/// All that decides the names, types and shapes of a sparse tensor's parts.
struct SparseTensor {
  const BitmaskFormat* format = nullptr;
  std::string stem;  // Of the parts' names, such as "model.layers.0.mlp.up_proj". May be empty.
  TensorInfo dense;
  int64_t count = 0;  // Of the values that are stored.

  [[nodiscard]] int64_t columns() const { return dense.shape.back(); }
  [[nodiscard]] int64_t rows() const { return element_count(dense.shape) / columns(); }
  [[nodiscard]] std::vector<TensorInfo> layout() const;
};

/// What a format would store of some rows. Nothing if they do not have its structure.
std::optional<ops::IndexedBitmask> mark_rows(Backend& backend, const BitmaskFormat& format,
                                             const Tensor& rows);

/// Hands `sink` the parts for the rows from `begin`, before which `start` values are stored.
void store_sparse_rows(Backend& backend, const SparseTensor& tensor, int64_t begin, int64_t start,
                       const Tensor& rows, const ops::IndexedBitmask& marks,
                       const TensorSink& sink);

/// Whether a module's weight is in one of these formats.
bool is_stored_sparse(const TensorStore& store, const std::string& stem);
/// Measures the parts with that stem. Throws InputError unless they suit the format.
SparseTensor describe_sparse(const TensorStore& store, const std::string& stem,
                             const BitmaskFormat& format);
/// Fills `out` with the rows from `begin`. Throws InputError if the parts contradict each other.
void load_sparse_rows(Backend& backend, const TensorStore& store, const SparseTensor& tensor,
                      int64_t begin, const Tensor& out);

/// Makes the checkpoint show each sparse tensor as the dense one, and returns how many it has.
/// `format` is what its config says, or null. Throws InputError if that does not suit the tensors.
int64_t expand_sparse_tensors(Checkpoint& checkpoint, const BitmaskFormat* format);

}  // namespace burnish
