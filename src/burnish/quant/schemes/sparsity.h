#pragma once

#include "backend/sparse_backend.h"
#include "base/json.h"

namespace burnish {

/// The fraction of a matrix that is zero, and the pattern of the zeros. It is plain data, like a
/// Scheme.
struct Sparsity {
  double share = 0;
  Structure structure;

  bool operator==(const Sparsity&) const = default;

  static Sparsity of(Structure structure) {
    return {static_cast<double>(structure.removed) / structure.group, structure};
  }

  /// Returns how many of `count` weights can be kept while at least `share` of them are zero.
  [[nodiscard]] int64_t kept_of(int64_t count) const;

  /// Returns a text such as "2:4" or "50%".
  [[nodiscard]] std::string description() const;
};

/// Parses "N:M". "0:0" and "unstructured" give a group size of 0. Throws InputError.
Structure read_structure(const Json& entry);

/// Whether at least 5% of a dense matrix is zero, which means that some tool must have pruned it.
constexpr bool looks_pruned(int64_t nonzeros, int64_t elements) {
  return 20 * nonzeros <= 19 * elements;
}

}  // namespace burnish
