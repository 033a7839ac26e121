#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "tensor/grid.h"
#include "tensor/tensor.h"

namespace burnish {

/// Which weights share a scale.
enum class Strategy { kTensor, kChannel, kGroup };

/// How a weight is quantized. Plain data, and all that a solver knows of a format.
struct Scheme {
  IntGrid grid;
  Strategy strategy = Strategy::kGroup;
  int64_t group_size = 0;  // Columns; only for kGroup.

  bool operator==(const Scheme&) const = default;

  /// One of llm-compressor's presets, in any letter case. Throws InputError with the valid names.
  static Scheme preset(const std::string& name);

  /// From and to compressed-tensors' quantization arguments.
  static Scheme from_json(const Json& args);
  [[nodiscard]] Json to_json() const;

  [[nodiscard]] bool divides(int64_t columns) const {
    return strategy != Strategy::kGroup || columns % group_size == 0;
  }
  /// The shape of Placements::scales for a weight of this size.
  [[nodiscard]] Shape parts(int64_t rows, int64_t columns) const;
};

}  // namespace burnish
