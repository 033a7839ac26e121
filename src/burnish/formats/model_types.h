#pragma once

#include "base/json.h"

namespace burnish {

/// What a checkpoint's tensors do not show of how it is stored. A family cannot say it, since some
/// of these architectures have none and are compressed all the same.
struct StorageHabits {
  bool conv1d = false;            // Dense layers named `c_...` are [in, out].
  bool interleaves_gate = false;  // In a stack of experts, rows of gate and up take turns.
  /// transformers splits its stacks of experts as soon as anything in the model is quantized.
  bool splits_experts = false;
  bool keeps_stacks = false;  // transformers loads its experts from dense stacks alone.
};

/// By a config's `model_type`.
StorageHabits habits_of(const Json& config);

}  // namespace burnish
