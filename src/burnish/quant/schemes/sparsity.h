#pragma once

#include "backend/sparse_backend.h"
#include "base/json.h"

namespace burnish {

/// How much of a matrix is zero, and in what pattern. Plain data, like a Scheme.
struct Sparsity {
  double share = 0;
  Structure structure;

  bool operator==(const Sparsity&) const = default;

  static Sparsity of(Structure structure) {
    return {static_cast<double>(structure.removed) / structure.group, structure};
  }

  /// The most of so many weights that leave at least that share zero.
  [[nodiscard]] int64_t kept_of(int64_t count) const;

  /// "2:4", or "50%".
  [[nodiscard]] std::string description() const;
};

/// From "N:M". "0:0" and "unstructured" have no group. Throws InputError.
Structure read_structure(const Json& entry);

/// Whether a dense matrix has so many zeros, one in twenty, that some tool must have pruned it.
constexpr bool looks_pruned(int64_t nonzeros, int64_t elements) {
  return 20 * nonzeros <= 19 * elements;
}

}  // namespace burnish
