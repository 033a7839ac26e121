#pragma once

#include "formats/bitmask.h"

namespace burnish {

/// What compressed-tensors' `sparsity_config` says.
struct SparsityConfig {
  const BitmaskFormat* format = nullptr;  // Null if only a quantization format is sparse.
  std::vector<std::string> targets;
  std::vector<std::string> ignore;
  double global_sparsity = 0;
  bool two_of_four = false;
};

/// From a `quantization_config`; null for none. Which tensors have it is seen from those alone.
const BitmaskFormat* read_sparse_format(const Json& section);

/// A model's config with that entry. It is dense, or in compressed-tensors' dialect.
Json with_sparsity(const Json& model_config, const SparsityConfig& sparsity);
Json without_sparsity(const Json& model_config);

}  // namespace burnish
