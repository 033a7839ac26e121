#pragma once

#include "base/json.h"
#include "burnish/sparse.h"
#include "training/sparsity/masks.h"

namespace burnish {

/// One weight, or one band of it, whose mask is due. Its tensors are matrices.
struct MaskProblem {
  Backend& backend;
  const sparse::Parameter& parameter;
  Tensor weight;  // Zero outside the mask.
  Tensor mask;
  Tensor gradient;  // The unmasked gradient, if the algorithm needs it.
  double sparsity = 0;
  double drop_fraction = 0;
  int64_t step = 0;
  uint64_t seed = 0;  // Differs for each weight and step.
  const Json& options;
};

/// Returns the new mask.
using MaskRule = std::function<Tensor(const MaskProblem& problem)>;

struct MaskAlgorithm {
  std::string name;
  MaskRule update;  // Null if the first mask stays.
  /// The options that are specific to the algorithm. Unset for an extension, which may take any.
  std::optional<std::vector<std::string>> keys;
  bool needs_gradient = false;
};

/// For an unknown name, both functions throw an InputError that lists the valid names.
MaskAlgorithm find_mask_algorithm(const Json& name, bool any_case,
                                  const sparse::Extensions& extensions);
MaskRule find_init_method(const Json& name, const sparse::Extensions& extensions);

/// Views a caller's array as a matrix, with its first axis as the rows. Throws
/// InputError that names `role` unless it has that shape and type. BOOL gives a mask.
Tensor matrix_from(const Array& array, DType dtype, const Shape& shape, const std::string& role);
/// Converts a matrix to an array on the host. An undefined tensor gives no data.
Array array_from(const Tensor& matrix, const Shape& shape);

}  // namespace burnish
