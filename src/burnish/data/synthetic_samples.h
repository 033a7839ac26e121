#pragma once

// A method that fits weights to narrow text, such as one repeated sentence, moves their errors into
// the input directions that this text never reaches. Other text does reach them. Rows of random
// tokens reach them during calibration too, which protects every statistic at once: Hessians,
// Fisher matrices, channel scales and activation ranges.

#include "model/sample.h"
#include "model/spec.h"

namespace burnish {

/// The usual length of a synthetic row.
inline constexpr int64_t kSyntheticRowLength = 256;

/// How many random tokens `rows` need beside them. Zero for a few thousand tokens of ordinary text.
int64_t missing_variety(std::span<const Sample> rows, const DecoderSpec& model);

/// Spreads rows of `length` random tokens evenly among `rows`, starting with the first position,
/// until at least `tokens` have been added. Returns the positions of the new rows, in order.
std::vector<size_t> add_synthetic_rows(Samples& rows, const DecoderSpec& model, int64_t tokens,
                                       int64_t length, uint64_t seed);

}  // namespace burnish
