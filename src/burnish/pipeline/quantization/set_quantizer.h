#pragma once

#include "algorithms/auto_round.h"
#include "pipeline/calibration/engine.h"
#include "pipeline/planning/plan.h"
#include "pipeline/resume/job_state.h"

namespace burnish {

/// Where quantized layers go: their tensors to `sink`, and their squared errors to `errors`.
struct LayerOutput {
  const TensorSink& sink;
  Figures& errors;
};

/// Quantizes one set of layers that are wholly in memory, after observing their input if it needs
/// to. As in llm-compressor, the block continues with the quantized weights only if the method
/// `fits_outputs`.
class SetQuantizer final : public StageTask {
 public:
  /// `linears` are the set's layers, with dense weights. All arguments must outlive this object.
  SetQuantizer(Context& context, const StoredWeights& source, const Plan::Set& set,
               std::vector<Linear*> linears, LayerOutput output);

  [[nodiscard]] bool observes() const override {
    return needs_hessian() || inputs_ || !outputs_.empty() || set_.method->weights.weighs_columns;
  }
  [[nodiscard]] bool needs_hessian() const override { return algorithm().needs_data; }
  [[nodiscard]] std::optional<Transform> transform() const override { return linears_[0]->before; }
  [[nodiscard]] bool uses_reference() const override { return algorithm().uses_reference; }
  [[nodiscard]] double cost() const override { return quantizing_cost(set_); }

  void observe(const Tensor& x, std::span<const int64_t> lengths) override;
  void merge() override;
  /// Quantizes and writes the layers, unless AutoRound will tune them. Throws InputError if their
  /// inputs overflow.
  void solve(const CalibrationStats& statistics, SweepQueue* queue) override;
  void share(int owner) override;

  /// Call this before `solve`, with one entry for each layer, if the algorithm `needs_fisher`.
  void set_fishers(std::vector<Fisher> fishers) { fishers_ = std::move(fishers); }

  /// The layers for AutoRound, and then its results. Every rank has those, and the first writes
  /// them.
  std::vector<TunedLayer> tuned_layers();
  void adopt(std::span<const QuantizedWeight> results);

  [[nodiscard]] const Plan::Set& set() const { return set_; }
  [[nodiscard]] const Algorithm& algorithm() const { return *set_.method->algorithm; }

  static double quantizing_cost(const Plan::Set& set);

 private:
  [[noreturn]] void reject_inputs(std::string_view type) const;
  StageProblem problem();
  void write(std::span<const QuantizedWeight> results);
  /// Replaces the layers' weights on every rank with the weights that `owner` wrote.
  void install(int owner);
  void store_scale(const Plan::Layer& layer, Side side, const RangeStats& seen) const;

  Context& context_;
  const StoredWeights& source_;
  const Plan::Set& set_;
  std::vector<Linear*> linears_;
  LayerOutput output_;
  ColumnStats columns_;
  std::optional<RangeStats> inputs_;
  std::optional<ColumnStats> fp8_inputs_;  // It is set if a static FP8 input scale gets headroom.
  std::vector<RangeStats> outputs_;
  std::vector<Fisher> fishers_;
  std::vector<Weight> written_;
};

/// Adds each sample of a batch's `values` to `stats` separately. An expert's tokens count as one
/// sample.
void observe_sequences(Backend& backend, std::span<const int64_t> lengths, const Tensor& values,
                       RangeStats& stats);

/// Records one layer's error in `errors`. Throws InputError if the error overflowed.
void report_layer(Context& context, const StoredWeights& source, const Plan::Layer& layer,
                  const Difference& error, Figures& errors);

}  // namespace burnish
