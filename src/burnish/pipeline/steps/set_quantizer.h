#pragma once

#include "algorithms/auto_round.h"
#include "pipeline/calibration/sequential_calibrator.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// Quantizes one set of layers that are in memory whole, after seeing their inputs if it needs to.
/// As in llm-compressor, they go on with the written weights only if the algorithm used data.
class SetQuantizer final : public StageTask {
 public:
  /// `linears` are the set's layers, with dense weights. All arguments must outlive this.
  SetQuantizer(Job& job, const StoredWeights& source, const Plan::Set& set,
               std::vector<Linear*> linears, const TensorSink& sink);

  [[nodiscard]] bool observes() const override {
    return needs_hessian() || inputs_ || !outputs_.empty() || set_.method->weights.weighs_columns;
  }
  [[nodiscard]] bool needs_hessian() const override {
    return algorithm().needs_data && !algorithm().is_blockwise();
  }
  [[nodiscard]] std::optional<Transform> transform() const override { return linears_[0]->before; }
  [[nodiscard]] bool uses_reference() const override { return algorithm().uses_reference; }
  [[nodiscard]] double cost() const override { return quantizing_cost(set_); }

  void observe(const Batch& batch, const Tensor& x) override;
  void merge() override;
  /// Writes the layers, unless they are to be learned. Throws InputError if the inputs cannot be
  /// used.
  void solve(const CalibrationStats& statistics, SweepQueue* queue) override;
  void share(int owner) override;

  /// For an algorithm that senses: one for each layer, before they are solved.
  void set_fishers(std::vector<Fisher> fishers) { fishers_ = std::move(fishers); }

  /// For an algorithm that learns. Every rank has the results, and the first writes them.
  std::vector<TunedLayer> tuned_layers();
  void adopt(std::span<const QuantizedWeight> results);

  [[nodiscard]] const Plan::Set& set() const { return set_; }
  [[nodiscard]] const Algorithm& algorithm() const { return *set_.method->algorithm; }

  static double quantizing_cost(const Plan::Set& set);

 private:
  [[noreturn]] void reject_inputs(std::string_view type) const;
  StageProblem problem();
  void write(std::span<const QuantizedWeight> results);
  /// Gives the layers, on every rank, the weights that one has written.
  void install(int owner);
  void store_scale(const Plan::Layer& layer, Side side, const RangeStats& seen) const;

  Job& job_;
  const StoredWeights& source_;
  const Plan::Set& set_;
  std::vector<Linear*> linears_;
  const TensorSink& sink_;
  ColumnStats columns_;
  std::optional<RangeStats> inputs_;
  std::optional<ColumnStats> fp8_inputs_;  // If their static scale gets headroom.
  std::vector<RangeStats> outputs_;
  std::vector<Fisher> fishers_;
  std::vector<Weight> written_;
};

/// Shows `stats` each sequence of a batch's values on its own. An expert's tokens count as one.
void observe_sequences(Backend& backend, const Batch& batch, const Tensor& values,
                       RangeStats& stats);

/// Adds one layer's error to the job's state. Throws InputError if it overflowed.
void report_layer(Job& job, const StoredWeights& source, const Plan::Layer& layer,
                  const Difference& error);

}  // namespace burnish
