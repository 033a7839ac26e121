#pragma once

#include <functional>
#include <unordered_map>

#include "base/random.h"
#include "data/sample_source.h"

namespace burnish {

/// Yields each index of a dataset once: shuffled if there is a seed and a count, and otherwise in
/// order. The first n indices do not depend on how many more are drawn, and undrawn indices cost
/// nothing.
class IndexSampler {
 public:
  IndexSampler(std::optional<int64_t> count, std::optional<uint64_t> seed);

  /// Returns the next `count` indices, or fewer if they run out.
  std::vector<int64_t> draw(int64_t count);
  [[nodiscard]] bool is_exhausted() const { return drawn_ == count_; }

 private:
  int64_t count_;
  std::optional<Random> random_;
  int64_t drawn_ = 0;
  std::unordered_map<int64_t, int64_t> moved_;  // The shuffle's entries that differ from 0, 1, 2...
};

/// How much of a dataset a job needs.
struct SampleDemand {
  int64_t samples = 0;
  int64_t length = 0;  // The length of a window, and the most tokens that one sample counts for.
  int64_t tokens = 0;  // The total over all samples.
  std::optional<uint64_t> seed;  // Without a seed, the first samples are taken.
  bool concatenates = false;
};

struct DrawnSamples {
  Samples samples;               // In the dataset's order. None is empty.
  std::vector<int64_t> order;    // Indices into `samples`, in the order of use.
  std::optional<int64_t> total;  // The number of samples in the whole dataset, if known.
  int64_t empty_samples = 0;     // The number of empty samples that were skipped.
};

/// Draws samples until the demand is met or the source runs out. Continuous text, and concatenated
/// samples without images, are split into windows, of which the last may be shorter. `prepare` is
/// called with each non-empty sample and its index.
DrawnSamples draw_samples(SampleSource& source, const SampleDemand& demand,
                          const std::function<void(Sample& sample, int64_t index)>& prepare);

}  // namespace burnish
