#pragma once

// A method that fits weights to narrow text, such as one repeated sentence, moves the quantization
// error into input directions that this text never activates, but other text does. Samples of
// random tokens activate these directions during calibration too, which protects every statistic at
// once: Hessians, Fisher matrices, channel scales and activation ranges.

#include "model/sample.h"
#include "model/spec.h"

namespace burnish {

/// The usual length of a synthetic sample.
inline constexpr int64_t kSyntheticSampleLength = 256;

/// Returns how many random tokens should be added to `samples`. A few thousand tokens of ordinary
/// text need none.
int64_t missing_variety(std::span<const Sample> samples, const DecoderSpec& model);

/// Spreads samples of `length` random tokens evenly among `samples`, starting at the first
/// position, until at least `tokens` have been added. Returns the positions of the new samples, in
/// order.
std::vector<size_t> add_synthetic_samples(Samples& samples, const DecoderSpec& model,
                                          int64_t tokens, int64_t length, uint64_t seed);

}  // namespace burnish
