#pragma once

#include "execution/ranks.h"
#include "model/spec.h"

namespace burnish {

/// Returns this rank's tensor-parallel shard of a model: the shard of each sublayer, and a part of
/// the vocabulary. A layer with `cut.rows` computes only those outputs, in that order. A layer with
/// `cut.columns` all-reduces its output. Every other layer is replicated. Throws InputError, which
/// lists the valid rank counts, if a sublayer cannot be sharded.
DecoderSpec shard(DecoderSpec spec, const Ranks& ranks);

}  // namespace burnish
