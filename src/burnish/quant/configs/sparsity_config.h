#pragma once

#include "quant/formats/bitmask.h"
#include "quant/names/selector.h"
#include "quant/schemes/sparsity.h"

namespace burnish {

/// The values from which compressed-tensors' `sparsity_config` is written.
struct SparsityConfig {
  /// This is null unless a bitmask format is used. A quantization format may be sparse by itself.
  const BitmaskFormat* format = nullptr;
  std::vector<std::string> targets;
  std::vector<std::string> ignore;
  double global_sparsity = 0;
  bool two_of_four = false;
};

/// The sparsity that an existing `sparsity_config` declares, whichever tool wrote it.
struct DeclaredSparsity {
  Structure structure;
  double share = 0;
  std::vector<Target> targets;
  std::vector<Target> ignore;
};

/// Reads the `sparsity_config` of a model's config, if it has one. Throws InputError.
std::optional<DeclaredSparsity> read_sparsity(const Json& model_config);

/// Returns the bitmask format that a `quantization_config` names, or null. Which weights use the
/// format is detected from their tensors.
const BitmaskFormat* read_sparse_format(const Json& section);

/// Returns a model's config with a `sparsity_config` added. The model must be unquantized or use
/// compressed-tensors.
Json with_sparsity(const Json& model_config, const SparsityConfig& sparsity);
Json without_sparsity(const Json& model_config);

}  // namespace burnish
