#pragma once

#include "data/drawing.h"

namespace burnish {

inline constexpr int64_t kDefaultSamples = 128;

/// The most tokens in a row.
struct LengthLimit {
  int64_t tokens = 0;
  int64_t with_images = 0;  // Their tokens may take a row past `tokens`, up to this.
};

struct Cuts {
  int64_t rows = 0;
  int64_t tokens = 0;
  int64_t images = 0;
  int64_t longest = 0;  // Of the rows that lost one, before the cut.
};

/// Drops what lies past the limit in each row, and counts it. A cut that would fall inside an image
/// comes before it, and a row that is then empty goes.
Cuts truncate_samples(Samples& rows, LengthLimit limit);

struct Split {
  Samples calibration;
  Samples evaluation;
};

/// Deals two sets of rows, each in the dataset's order. No row of text to evaluate on equals,
/// within its first `length` tokens, one to calibrate on.
///
/// A stated number of `samples` comes first, and evaluation gets what is left. Otherwise a dataset
/// too small for both defaults gives up to a quarter of its rows to evaluation.
Split split_samples(DrawnSamples drawn, std::optional<int64_t> samples, int64_t eval_samples,
                    int64_t length);

}  // namespace burnish
