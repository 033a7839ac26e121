#pragma once

#include "base/log.h"
#include "model/adapters/adapter_folder.h"

namespace burnish {

struct MergedModel {
  Checkpoint checkpoint;
  int64_t memory_bytes = 0;  // What merging holds for as long as the checkpoint is read.
};

/// The base model with the adapter merged into each tensor as that is read, so that it computes
/// what peft's PeftModel does. Throws InputError unless every tensor of the adapter has its place.
/// `backend` works on the host, and must outlive the result.
MergedModel merge_adapter(Backend& backend, const Checkpoint& base, const Adapter& adapter,
                          const fs::path& tokenizer_folder, Log& log);

}  // namespace burnish
