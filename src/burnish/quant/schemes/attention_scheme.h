#pragma once

#include "quant/weights/slabs.h"

namespace burnish {

/// The operands of attention, after any rotation. The KV cache holds the keys and the values.
enum HeadKind { kQueries, kKeys, kValues, kHeadKinds };

/// How the KV cache, and optionally the queries, are quantized. The scales are static.
struct AttentionScheme {
  Grid grid;
  bool per_head = false;
  /// The target of the config group that quantizes the queries. It is empty if they are not
  /// quantized.
  std::string query_target;

  /// These two convert from and to compressed-tensors' quantization arguments. `from_json` throws
  /// InputError.
  static AttentionScheme from_json(const Json& args);
  [[nodiscard]] Json to_json() const;

  [[nodiscard]] bool covers(HeadKind kind) const {
    return kind != kQueries || !query_target.empty();
  }
  [[nodiscard]] GroupShape group_shape(const AttentionShape& shape) const {
    return per_head ? GroupShape{.columns = shape.head_dim} : GroupShape();
  }
  /// Returns the scale tensor, followed by any zero point tensor, for one operand of the module
  /// named `attention`.
  [[nodiscard]] std::vector<TensorInfo> layout(const std::string& attention, HeadKind kind,
                                               const AttentionShape& shape, DType dtype) const;

  /// Returns a text such as "keys and values as FP8, per-head scales".
  [[nodiscard]] std::string description() const;
};

}  // namespace burnish
