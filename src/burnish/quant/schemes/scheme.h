#pragma once

#include <string>

#include "base/json.h"
#include "tensor/weight.h"

namespace burnish {

/// Which values share a scale. A row is an output channel of a weight, or a token of activations.
enum class Strategy { kTensor, kRow, kGroup, kBlock };

/// Whether a scheme applies to weights or to activations. This decides which names and values a
/// config may use.
enum class Operand { kWeights, kInputs };

/// FP8 (E4M3) with plain scales.
inline constexpr Grid kFp8{.floating = true};

/// How a matrix is quantized. It is plain data, and is all that a solver knows about a format.
struct Scheme {
  Grid grid;
  Strategy strategy = Strategy::kGroup;
  int64_t group_size = 0;  // The number of columns in a group or a block.
  int64_t block_rows = 0;
  /// Whether scales are computed at run time. This is only for activations, and a global scale is
  /// always static.
  bool dynamic = false;

  bool operator==(const Scheme&) const = default;

  /// These two convert from and to compressed-tensors' quantization arguments.
  static Scheme from_json(const Json& args, Operand operand);
  [[nodiscard]] Json to_json(Operand operand) const;
  /// Makes a scheme with one scale per block. `shape` is [rows, columns], or a text such as
  /// "128x128". Throws InputError.
  static Scheme in_blocks(Grid grid, const Json& shape);

  [[nodiscard]] GroupShape group_shape() const;
  /// Whether rows of this width split into whole groups. Partial blocks are allowed.
  [[nodiscard]] bool divides(int64_t columns) const {
    return strategy != Strategy::kGroup || columns % group_size == 0;
  }
  [[nodiscard]] bool has_global_scale() const { return ScaleFormat(grid).has_global_scale(); }
  /// Whether some scale depends on all the rows.
  [[nodiscard]] bool spans_rows() const {
    return strategy == Strategy::kTensor || has_global_scale();
  }

  /// Whether the group size can be changed. The float formats have fixed group sizes.
  [[nodiscard]] bool has_free_group_size() const {
    return strategy == Strategy::kGroup && !grid.floating;
  }
  /// Returns this scheme with another group size, where -1 means one scale per output channel.
  /// Throws an InputError that names `option` if the scheme cannot have this size.
  [[nodiscard]] Scheme with_group_size(int64_t size, std::string_view option) const;

  /// Returns a text such as "int4, groups of 128".
  [[nodiscard]] std::string description() const;
  /// Returns a text such as "groups of 128".
  [[nodiscard]] std::string granularity() const;
};

}  // namespace burnish
