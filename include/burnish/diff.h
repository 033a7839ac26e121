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
  /// Compares the weights' values, however each side stores them, instead of the stored bits.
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
  /// These are set if both have the same shape, and either the same type or floats.
  std::optional<int64_t> elements;
  std::optional<int64_t> differing_elements;
  /// These are set for floats, where they are finite: max |a - b|, and |a - b| / |a|.
  std::optional<double> max_difference;
  std::optional<double> relative_difference;
};

/// Only what differs is listed, in order of name.
struct Diff {
  std::vector<ConfigDifference> config;
  std::vector<TensorDifference> tensors;
  int64_t tensor_count = 0;  ///< The names on either side, alike or not.

  [[nodiscard]] bool same() const { return config.empty() && tensors.empty(); }
};

/// Compares two checkpoints' `config.json` and tensors. How they are sharded does not count.
BURNISH_API Diff diff(const DiffOptions& options, const Runtime& runtime = {});

}  // namespace burnish
