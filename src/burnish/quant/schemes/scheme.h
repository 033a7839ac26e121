#pragma once

#include <string>

#include "base/json.h"
#include "tensor/weight.h"

namespace burnish {

/// Which values share a scale. A row is an output channel of a weight, or a token of its input.
enum class Strategy { kTensor, kRow, kGroup, kBlock };

/// What a scheme applies to, which decides the names and values that a config may use.
enum class Operand { kWeights, kInputs };

/// How a matrix is quantized. Plain data, and all that a solver knows of a format.
struct Scheme {
  Grid grid;
  Strategy strategy = Strategy::kGroup;
  int64_t group_size = 0;  // The columns of a group or a block.
  int64_t block_rows = 0;
  bool dynamic = false;  // For inputs: scales are found at run time, all but a global one.

  bool operator==(const Scheme&) const = default;

  /// From and to compressed-tensors' quantization arguments.
  static Scheme from_json(const Json& args, Operand operand);
  [[nodiscard]] Json to_json(Operand operand) const;

  [[nodiscard]] GroupShape part() const;
  /// Whether rows of this width split into whole groups. Blocks need not be whole.
  [[nodiscard]] bool divides(int64_t columns) const {
    return strategy != Strategy::kGroup || columns % group_size == 0;
  }
  /// Whether some scale depends on all the rows.
  [[nodiscard]] bool spans_rows() const {
    return strategy == Strategy::kTensor || grid.scaling == Scaling::kNested;
  }

  /// Whether its groups could as well have another size. The float formats fix theirs.
  [[nodiscard]] bool has_free_group_size() const {
    return strategy == Strategy::kGroup && !grid.floating;
  }
  /// -1 is for whole rows. Throws InputError that names `option` if that size cannot be had.
  [[nodiscard]] Scheme with_group_size(int64_t size, std::string_view option) const;

  /// "int4, groups of 128".
  [[nodiscard]] std::string description() const;
  /// "groups of 128".
  [[nodiscard]] std::string granularity() const;
};

}  // namespace burnish
