#pragma once

// Processes matrices of any size in bounded memory, in slabs of consecutive rows. Each thread
// reads, computes and writes its own slab, which stays in its cache. Reading, computing and writing
// therefore overlap between threads.

#include <functional>
#include <vector>

#include "backend/backend.h"
#include "base/integers.h"
#include "base/log.h"
#include "base/threads.h"
#include "execution/ranks.h"

namespace burnish {

/// The cost of reading, converting or writing one byte, in the units of model/cost.h.
inline constexpr double kByteCost = 100;

/// One pass over the rows of a matrix. Any other tensor is treated as a single column.
template <typename Result>
struct SlabPass {
  int64_t rows;
  int64_t columns;
  int64_t unit;  // Each slab starts at a multiple of this many rows.
  std::function<Result(int64_t begin, int64_t end)> run;

  [[nodiscard]] int64_t elements() const { return rows * columns; }
};

/// The result type of a pass that has nothing to report.
struct Done {
  Done& operator+=(Done /*other*/) { return *this; }
};

/// Returns the cost of a pass over `elements` values.
inline double slab_pass_cost(int64_t elements) {
  return 2 * kByteCost * static_cast<double>(elements);
}

/// Returns the passes that this rank should run, balanced among the ranks by size.
template <typename Result>
std::vector<SlabPass<Result>> own_slab_passes(const Ranks& ranks,
                                              std::vector<SlabPass<Result>> passes) {
  return ranks.assigned_items(std::move(passes), std::mem_fn(&SlabPass<Result>::elements));
}

/// Runs the passes in parallel, and returns each pass's results summed over its slabs in order.
template <typename Result>
std::vector<Result> run_slab_passes(Log& log, const std::vector<SlabPass<Result>>& passes,
                                    WorkSizes sizes = {}) {
  // Slabs run in rounds. Between rounds, one thread sums the results and reports progress.
  const int64_t round_slabs = 256 * int64_t{thread_count()};
  struct Slab {
    size_t pass;
    int64_t begin;
    int64_t end;
    Result result;
  };
  std::vector<Result> totals(passes.size());
  std::vector<Slab> round;
  const auto finish_round = [&] {
    for_each_in_order(std::ssize(round), [&](int64_t i) {
      round[i].result = passes[round[i].pass].run(round[i].begin, round[i].end);
    });
    int64_t elements = 0;
    for (const Slab& slab : round) {
      totals[slab.pass] += slab.result;
      elements += (slab.end - slab.begin) * passes[slab.pass].columns;
    }
    round.clear();
    if (elements > 0) log.advance(slab_pass_cost(elements));
  };
  for (size_t i = 0; i < passes.size(); ++i) {
    const auto& [rows, columns, unit, run] = passes[i];
    const int64_t step = round_up(ceil_div(sizes.slab_elements, columns), unit);
    for (int64_t begin = 0; begin < rows; begin += step) {
      round.push_back({i, begin, std::min(begin + step, rows), {}});
      if (std::ssize(round) == round_slabs) finish_round();
    }
  }
  finish_round();
  return totals;
}

}  // namespace burnish
