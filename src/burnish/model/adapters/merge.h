#pragma once

#include "base/log.h"
#include "model/adapters/adapter_folder.h"

namespace burnish {

struct MergedModel {
  Checkpoint checkpoint;
  int64_t memory_bytes = 0;  // The memory that merging keeps while the checkpoint is being read.
};

/// Returns a view of the base model that merges the adapter into each tensor as it is read, and so
/// computes what peft's PeftModel does. Throws InputError if any tensor of the adapter does not fit
/// the base model. `backend` must be a host backend, and must outlive the result.
MergedModel merge_adapter(Backend& backend, const Checkpoint& base, const Adapter& adapter,
                          const fs::path& tokenizer_folder, Log& log);

}  // namespace burnish
