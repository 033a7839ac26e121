#pragma once

#include "quant/formats/bitmask.h"
#include "quant/names/selector.h"
#include "quant/schemes/sparsity.h"

namespace burnish {

/// What compressed-tensors' `sparsity_config` is written from.
struct SparsityConfig {
  const BitmaskFormat* format = nullptr;  // Null if only a quantization format is sparse.
  std::vector<std::string> targets;
  std::vector<std::string> ignore;
  double global_sparsity = 0;
  bool two_of_four = false;
};

/// What anyone's says of the zeros.
struct DeclaredSparsity {
  Structure structure;
  double share = 0;
  std::vector<Target> targets;
  std::vector<Target> ignore;
};

/// From a model's config, if that has the entry. Throws InputError.
std::optional<DeclaredSparsity> read_sparsity(const Json& model_config);

/// From a `quantization_config`; null for none. Which tensors have it is seen from those alone.
const BitmaskFormat* read_sparse_format(const Json& section);

/// A model's config with that entry. It is dense, or in compressed-tensors' dialect.
Json with_sparsity(const Json& model_config, const SparsityConfig& sparsity);
Json without_sparsity(const Json& model_config);

}  // namespace burnish
