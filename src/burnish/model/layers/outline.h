#pragma once

#include "model/layers/stage.h"

namespace burnish {

/// One stage, as its sublayer declares it.
struct StageOutline {
  StageSpec spec;
  /// The forward pass. Block loads its `linears`, `norm` and `hooks` as `spec` describes them.
  Stage forward;
  /// Runs once Block has loaded the stage, to read any further weights. It may be null.
  std::function<void(Backend&, const Parameters&, Stage&)> load;
};

/// Collects what the sublayers of a block declare. It reads no weights. Planning takes the stages'
/// descriptions from it and Block loads the same stages, so the two cannot disagree.
class Outline {
 public:
  struct Sublayer {
    Interval stages;
    ForwardStep result;  // Computes the sublayer's output. If null, that is the last layer's.
  };

  /// Calls SublayerKind::outline for each sublayer. The block's kinds must outlive the result.
  explicit Outline(const BlockSpec& block);

  // Each of these five appends a stage. The result is valid until the next stage is appended.

  /// The layers read the sublayer's input. If any stage does, the sublayer's first stage must,
  /// unless `switch_input` has been called.
  StageOutline& read_input(std::vector<LinearSpec> linears);
  /// The layers read what the stage's `prepare` computes.
  StageOutline& add_stage(std::vector<LinearSpec> linears);
  /// The layer reads the output of a norm inside the sublayer. The norm reads the start of
  /// SublayerState::outputs[`output`], unless the caller replaces the stage's `load`.
  StageOutline& read_norm(const NormSpec& norm, const LinearSpec& linear, size_t output = 0);
  /// The layer reads the same input as the last stage, which `read_norm` has appended.
  StageOutline& read_same_norm(const LinearSpec& linear);
  /// The layer's output is added to the residual stream.
  StageOutline& write_output(const LinearSpec& linear);

  /// From the next stage on, the sublayer's input is the residual stream after `norm`. Without a
  /// norm, the `finish` of the last stage has to set SublayerState::input.
  void switch_input(const std::optional<NormSpec>& norm);
  /// Declares that the next stage's input is linear in these outputs of the last stage, channel by
  /// channel, so that scales can be folded into them. Fold explains the other arguments.
  void fold_into(const Columns& outputs, int64_t sharing = 1, int64_t head_dim = 1);
  /// Declares that something outside the stages reads the sublayer's input, so that no scales can
  /// be folded into its norm.
  void keep_input_unscaled() {
    if (input_norm_) fixed_norms_.insert(input_norm_->name);
  }
  /// Declares a tensor that belongs to no linear layer or norm.
  void add_tensor(const std::string& name, const Shape& shape) {
    tensors.push_back({name, DType::kF32, shape});
  }

  std::vector<Sublayer> sublayers;
  std::vector<StageOutline> stages;
  std::vector<Fold> folds;
  std::vector<NormSpec> norms;
  std::vector<TensorInfo> tensors;
  std::vector<TensorInfo> integer_tensors;  // Each may be stored as I32 or I64.

 private:
  // The input of the current sublayer: the first stage that reads it, its norm and the norm's fold.
  size_t input_stage_ = 0;
  std::optional<NormSpec> input_norm_;
  size_t input_fold_ = 0;
  bool input_is_residual_ = true;
  std::set<std::string> fixed_norms_;
};

}  // namespace burnish
