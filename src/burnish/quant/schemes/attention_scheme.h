#pragma once

#include "quant/weights/slabs.h"

namespace burnish {

/// What attention multiplies, after any rotation. Keys and values are what is cached.
enum HeadKind { kQueries, kKeys, kValues, kHeadKinds };

/// How attention's own operands are quantized, with static scales.
struct AttentionScheme {
  Grid grid;
  bool per_head = false;
  /// If queries are quantized too, the target of the config group that says so.
  std::string query_target;

  /// From and to compressed-tensors' arguments. Throws InputError.
  static AttentionScheme from_json(const Json& args);
  [[nodiscard]] Json to_json() const;

  [[nodiscard]] bool covers(HeadKind kind) const {
    return kind != kQueries || !query_target.empty();
  }
  [[nodiscard]] GroupShape part(const AttentionShape& shape) const {
    return per_head ? GroupShape{.columns = shape.head_dim} : GroupShape();
  }
  /// The scales, and then any zero points, of one operand of the module named `attention`.
  [[nodiscard]] std::vector<TensorInfo> layout(const std::string& attention, HeadKind kind,
                                               const AttentionShape& shape, DType dtype) const;

  /// "keys and values as FP8, one scale a head".
  [[nodiscard]] std::string description() const;
};

}  // namespace burnish
