#pragma once

#include <functional>
#include <unordered_map>

#include "base/random.h"
#include "data/sample_source.h"

namespace burnish {

/// A dataset's indices, each once: shuffled if there is a seed and a count, or else in order. The
/// first so many are the same however many follow, and cost nothing for the rest.
class IndexSampler {
 public:
  IndexSampler(std::optional<int64_t> count, std::optional<uint64_t> seed);

  /// Fewer if they run out.
  std::vector<int64_t> draw(int64_t count);
  [[nodiscard]] bool is_spent() const { return drawn_ == count_; }

 private:
  int64_t count_;
  std::optional<Random> random_;
  int64_t drawn_ = 0;
  std::unordered_map<int64_t, int64_t> moved_;  // The entries of a shuffle that differ from 0, 1...
};

/// How much of a dataset a job needs.
struct SampleDemand {
  int64_t rows = 0;
  int64_t length = 0;            // Of a window, and the most that a row counts for.
  int64_t tokens = 0;            // In all the rows.
  std::optional<uint64_t> seed;  // Without one, they are the first.
  bool concatenates = false;
};

struct DrawnSamples {
  Samples rows;                  // In the dataset's order. None is empty.
  std::vector<int64_t> order;    // Their indices, in the order in which to use them.
  std::optional<int64_t> total;  // The rows of the whole dataset, if that is known.
  int64_t empty_rows = 0;        // That were met, and left out.
};

/// Takes rows until the demand is met, or there are no more. Running text, and rows without images
/// that are concatenated, become windows, of which the last is shorter. `admit` is given each row
/// that has tokens, with its index.
DrawnSamples draw_samples(SampleSource& source, const SampleDemand& demand,
                          const std::function<void(Sample& row, int64_t index)>& admit);

}  // namespace burnish
