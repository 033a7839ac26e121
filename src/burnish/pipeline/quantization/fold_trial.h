#pragma once

#include "algorithms/stats/columns.h"
#include "pipeline/calibration/engine.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// Decides how much of the equalizer's factors one fold takes: none, half (their square roots), or
/// all. Each choice is tried with the weights and the activations quantized as they will be served.
///
/// A fold also changes the inputs that a LoRA adapter of the base model would see. That change is
/// counted as an error too, so a fold is left out unless its gain is larger.
class FoldTrial final : public StageTask {
 public:
  /// A quantized layer that reads the fold's output.
  struct Reader {
    const Linear* linear;  // Its weight is F32.
    const Plan::Set* set;
  };

  /// There must be at least one reader. `inputs` describes their input on all ranks. It, the
  /// context and the layers must outlive this object.
  FoldTrial(Context& context, std::vector<Reader> readers, const ColumnStats& inputs,
            const std::vector<float>& factors);

  [[nodiscard]] bool observes() const override { return input_scheme_.has_value(); }
  [[nodiscard]] bool needs_hessian() const override { return false; }
  [[nodiscard]] double cost() const override { return 0; }

  void observe(const Tensor& input, std::span<const int64_t> lengths) override;
  void merge() override;
  void solve(const CalibrationStats& statistics, SweepQueue* queue) override;
  void share(int owner) override { context_.ranks.broadcast_value(chosen_, owner); }

  /// The chosen factors, once the choice has been shared.
  [[nodiscard]] const std::vector<float>& factors() const { return candidates_[chosen_].factors; }

 private:
  struct Candidate {
    std::vector<float> factors;
    ColumnStats input_errors;  // The error from quantizing the input after dividing by the factors.
  };

  /// The squared error of a reader's output, relative to the output of a typical token.
  [[nodiscard]] double output_error(const Reader& reader, const Candidate& candidate) const;
  /// The squared change of the input, relative to the input of a typical token.
  [[nodiscard]] double input_change(const Candidate& candidate) const;

  Context& context_;
  std::vector<Reader> readers_;
  const ColumnStats& inputs_;
  std::optional<Scheme> input_scheme_;
  std::vector<Candidate> candidates_;
  size_t chosen_ = 0;
};

}  // namespace burnish
