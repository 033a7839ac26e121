#pragma once

#include "jobs/job.h"
#include "recipe/plan.h"
#include "training/auto_round.h"

namespace burnish {

/// Quantizes one set of layers that are in memory whole, after seeing their inputs if it needs to.
class SetQuantizer {
 public:
  /// `linears` are the set's layers, with dense weights. All must outlive this.
  SetQuantizer(Job& job, const StoredWeights& source, const Plan::Set& set,
               std::vector<Linear*> linears);

  /// `input` is what their stage prepared from `batch`.
  void observe(const Batch& batch, const Tensor& input);

  /// Writes the layers, and returns their distance from the originals. As in llm-compressor, they
  /// go on with the written weights only if the algorithm used data. Throws InputError if the
  /// inputs cannot be used.
  Difference run(const TensorSink& sink) { return write(solve(), sink); }

  /// The same in two halves, for an algorithm that learns between them.
  std::vector<TunedLayer> tuned_layers();
  Difference write(std::span<const QuantizedWeight> results, const TensorSink& sink);

  [[nodiscard]] const Plan::Set& set() const { return set_; }
  /// Whether `observe` does anything.
  [[nodiscard]] bool observes() const {
    return hessian_ || inputs_ || !outputs_.empty() || set_.method->weights.weighs_columns;
  }

 private:
  [[noreturn]] void reject_inputs(std::string_view type) const;
  StageProblem problem();
  std::vector<QuantizedWeight> solve();
  void store_scale(const Plan::Layer& layer, Side side, const RangeStats& seen,
                   const TensorSink& sink) const;

  Job& job_;
  const StoredWeights& source_;
  const Plan::Set& set_;
  std::vector<Linear*> linears_;
  std::optional<Hessian> hessian_;
  ColumnStats columns_;
  std::optional<RangeStats> inputs_;
  std::vector<RangeStats> outputs_;
};

/// Shows `stats` each sequence of a batch's values on its own.
void observe_sequences(Backend& backend, const Batch& batch, const Tensor& values,
                       RangeStats& stats);

/// Reports one layer's error. Throws InputError if it overflowed.
void report_layer(Log& log, const StoredWeights& source, const Plan::Layer& layer,
                  const Difference& error);

}  // namespace burnish
