#pragma once

// The inner steps of the sweeps in column_sweep.h, and a queue that batches small sweeps.

#include <functional>
#include <map>

#include "quant/schemes/sparsity.h"

namespace burnish {

/// The quantization sweep of some rows of a weight, over all their columns.
struct RoundingSweep {
  SweepBlock block;
  std::shared_ptr<const std::vector<int32_t>> groups;  // Owns the memory of `block.groups`.
  /// If set, each group's scales are chosen when the sweep reaches it, and are written to `params`
  /// from `first_row` on.
  std::optional<ScaleTrials> trials;
  QuantParams params;
  int64_t first_row = 0;

  /// Returns the number of columns whose scale is chosen at once, or 0 if the scales are fixed.
  [[nodiscard]] int64_t group_columns() const { return trials ? params.group_shape.columns : 0; }
};

/// The pruning sweep of a whole weight.
struct PruningSweep {
  PruneBlock block;
  Sparsity sparsity;
  /// The columns whose mask is chosen at once, or 0 if `block.structure` decides.
  int64_t slab_columns = 0;
};

/// Runs sweeps that have the same shape, group size and slab size as one batch, with one back-end
/// call for each step.
void run_sweeps(Backend& backend, std::span<const RoundingSweep> sweeps);
void run_sweeps(Backend& backend, std::span<const PruningSweep> sweeps);

/// Collects the sweeps of many small weights, and runs them as a batch. One step of one expert's
/// sweep is far too little work for a GPU, and each step depends on the one before.
class SweepQueue {
 public:
  explicit SweepQueue(Backend& backend) : backend_(backend), sizes_(backend.sizes()) {}

  /// Whether a weight is small enough to be queued.
  [[nodiscard]] bool takes(const Tensor& weight) const {
    return elements_of(weight.rows(), weight.columns()) <= sizes_.queued_weight_elements();
  }
  void add(RoundingSweep sweep);
  void add(PruningSweep sweep);

  /// Calls `use` once the sweeps added so far are done. Callbacks run in the order of these calls.
  void then(std::function<void()> use);
  /// Runs all the queued sweeps and callbacks.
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

/// Where sweeps run. With a queue, their results may be read only in a callback given to `then`.
struct Sweeper {
  // NOLINTNEXTLINE(google-explicit-constructor): most callers have no queue.
  Sweeper(Backend& backend, SweepQueue* queue = nullptr) : backend(backend), queue(queue) {}

  /// Calls `use` once the sweeps that were asked for so far are done.
  void then(std::function<void()> use) const {
    queue != nullptr ? queue->then(std::move(use)) : use();
  }

  Backend& backend;
  SweepQueue* queue;
};

}  // namespace burnish
