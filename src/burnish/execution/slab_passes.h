#pragma once

// Work on matrices of any size in the memory of a few slabs of rows. Each thread reads, computes
// and writes a slab of its own, which stays in its cache, so that the three overlap between
// threads.

#include <functional>
#include <numeric>
#include <vector>

#include "backend/backend.h"
#include "base/integers.h"
#include "base/log.h"
#include "base/threads.h"
#include "execution/ranks.h"

namespace burnish {

/// What reading, converting or writing a byte costs, in the units of model/cost.h.
inline constexpr double kByteCost = 100;

/// One walk over a matrix, or over a tensor's elements as a single column.
template <typename Result>
struct SlabPass {
  int64_t rows;
  int64_t columns;
  int64_t unit;  // Slabs start at multiples of this.
  std::function<Result(int64_t begin, int64_t end)> run;

  [[nodiscard]] int64_t elements() const { return rows * columns; }
};

/// For a pass that has nothing to report.
struct Done {
  Done& operator+=(Done /*other*/) { return *this; }
};

/// What a pass over so many elements costs.
inline double slab_pass_cost(int64_t elements) {
  return 2 * kByteCost * static_cast<double>(elements);
}

/// This rank's share of them.
template <typename Result>
std::vector<SlabPass<Result>> own_slab_passes(const Ranks& ranks,
                                              std::vector<SlabPass<Result>> passes) {
  return ranks.own_among(std::move(passes), std::mem_fn(&SlabPass<Result>::elements));
}

/// Returns the sum of each pass's results, taken in order.
template <typename Result>
std::vector<Result> run_slab_passes(Log& log, const std::vector<SlabPass<Result>>& passes,
                                    WorkSizes sizes = {}) {
  // Between rounds, one thread adds up and reports progress.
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
