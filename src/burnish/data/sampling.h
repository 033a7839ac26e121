#pragma once

#include "data/drawing.h"

namespace burnish {

inline constexpr int64_t kDefaultSamples = 128;

/// The maximum number of tokens in a sample.
struct LengthLimit {
  int64_t tokens = 0;
  int64_t with_images = 0;  // Image tokens may extend a sample past `tokens`, up to this length.
};

/// What `truncate_samples` cut off.
struct Cuts {
  int64_t samples = 0;
  int64_t tokens = 0;
  int64_t images = 0;
  int64_t longest = 0;  // The original length of the longest sample that lost an image.
};

/// Returns the first `length` tokens of a sample, without any images.
Sample start_of(const Sample& sample, int64_t length);

/// Truncates each sample to the limit, and counts what was cut. A cut that would fall inside an
/// image moves to the image's start, and a sample that is then empty is dropped.
Cuts truncate_samples(Samples& samples, LengthLimit limit);

struct Split {
  Samples calibration;
  Samples evaluation;
};

/// Splits the samples into a calibration set and an evaluation set, each in the dataset's order. No
/// text sample for evaluation equals a calibration sample within its first `length` tokens.
///
/// If `samples` is given, calibration gets that many and evaluation gets what is left. Otherwise a
/// dataset too small for both defaults gives up to a quarter of its samples to evaluation.
Split split_samples(DrawnSamples drawn, std::optional<int64_t> samples, int64_t eval_samples,
                    int64_t length);

}  // namespace burnish
