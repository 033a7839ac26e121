#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "burnish/export.h"
#include "burnish/runtime.h"

namespace burnish {

struct DiffOptions {
  std::string first;  ///< A folder or a hub id.
  std::string second;
  /// Compares the dequantized weights, in any two formats, instead of the stored bits.
  bool decoded = false;
};

struct ConfigDifference {
  std::string key;    ///< Such as "quantization_config.format".
  std::string first;  ///< As JSON; "null" if absent.
  std::string second;
};

struct TensorDifference {
  std::string name;
  std::string first;  ///< Such as "BF16 [576, 1536]"; empty if absent.
  std::string second;
  /// These two are set if the tensors have the same shape, and either have the same dtype or are
  /// both floating-point.
  std::optional<int64_t> elements;
  std::optional<int64_t> differing_elements;
  /// max |a - b| and |a - b| / |a|. They are set for floating-point tensors, if they are finite.
  std::optional<double> max_difference;
  std::optional<double> relative_difference;
};

/// The differences between two checkpoints, sorted by name.
struct Diff {
  std::vector<ConfigDifference> config;
  std::vector<TensorDifference> tensors;
  int64_t tensor_count = 0;  ///< The number of distinct tensor names in the two checkpoints.

  [[nodiscard]] bool same() const { return config.empty() && tensors.empty(); }
};

/// Compares two checkpoints' `config.json` and tensors. Differences in sharding are ignored.
BURNISH_API Diff diff(const DiffOptions& options, const Runtime& runtime = {});

}  // namespace burnish
