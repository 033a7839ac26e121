#pragma once

// The steps of the sweeps in column_sweep.h, and a queue in which small ones wait to take them
// together.

#include <functional>
#include <map>

#include "quant/schemes/sparsity.h"

namespace burnish {

/// Some rows of a weight, with all their positions.
struct RoundingSweep {
  SweepBlock block;
  std::shared_ptr<const std::vector<int32_t>> groups;  // Where the block's are kept.
  /// With these, each group's scales are chosen as it is reached, and go to those rows of
  /// `placements`.
  std::optional<ScaleTrials> trials;
  QuantParams params;
  int64_t first_row = 0;

  /// Whose scales are chosen at once, or 0.
  [[nodiscard]] int64_t group_columns() const { return trials ? params.part.columns : 0; }
};

/// A whole weight.
struct PruningSweep {
  PruneBlock block;
  Sparsity sparsity;
  int64_t slab_columns = 0;  // Whose mask is chosen at once. With none, the block has a structure.
};

/// Sweeps that have the same shape, groups and slabs, with one call of the back end for each step
/// of all.
void run_sweeps(Backend& backend, std::span<const RoundingSweep> sweeps);
void run_sweeps(Backend& backend, std::span<const PruningSweep> sweeps);

/// A step of one expert's sweep is far too little for a GPU, and the next has to wait for it. So
/// the sweeps of many are collected first.
class SweepQueue {
 public:
  explicit SweepQueue(Backend& backend) : backend_(backend), sizes_(backend.sizes()) {}

  /// Whether a weight is small enough to wait.
  [[nodiscard]] bool takes(const Tensor& weight) const {
    return elements_of(weight.rows(), weight.columns()) <= sizes_.queued_weight_elements();
  }
  void add(RoundingSweep sweep);
  void add(PruningSweep sweep);

  /// Has `use` called, in its turn, once the sweeps that were added so far are done.
  void then(std::function<void()> use);
  /// Does all that waits.
  void finish();

 private:
  template <typename Sweep>
  using ByShape = std::map<std::array<int64_t, 3>, std::vector<Sweep>>;

  static int64_t elements_of(int64_t rows, int64_t columns) { return (rows + columns) * columns; }

  Backend& backend_;
  WorkSizes sizes_;
  int64_t elements_ = 0;
  ByShape<RoundingSweep> rounding_;
  ByShape<PruningSweep> pruning_;
  std::vector<std::function<void()>> uses_;
};

/// Where sweeps run. With a queue, their results may be read only in its `then`.
struct Sweeper {
  // NOLINTNEXTLINE(google-explicit-constructor): most have no queue.
  Sweeper(Backend& backend, SweepQueue* queue = nullptr) : backend(backend), queue(queue) {}

  /// Calls `use` once the sweeps that were asked for so far are done.
  void then(std::function<void()> use) const {
    queue != nullptr ? queue->then(std::move(use)) : use();
  }

  Backend& backend;
  SweepQueue* queue;
};

}  // namespace burnish
