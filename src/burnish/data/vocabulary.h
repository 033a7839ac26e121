#pragma once

#include "base/log.h"
#include "io/checkpoint.h"

namespace burnish {

/// Checks that two models' predictions can be compared id by id. Throws InputError if their
/// tokenizers give different meanings to the ids. A few renamed tokens, as between a base model and
/// its chat version, only get a warning. Models without a `tokenizer.json` pass.
void require_shared_vocabulary(const Checkpoint& model, const Checkpoint& other, Log& log);

}  // namespace burnish
