#pragma once

#include "execution/ranks.h"
#include "model/spec.h"

namespace burnish {

/// What one rank runs of a model: some heads, some of each MLP's width, some whole experts, and
/// some of the vocabulary. A layer with a cut of its rows gives only those, in their order; one
/// with a cut of its columns sums over the ranks; all others are replicated.
/// Throws InputError, with the counts that would do, if the ranks do not divide the heads.
DecoderSpec shard(DecoderSpec spec, const Ranks& ranks);

}  // namespace burnish
