#pragma once

#include "pipeline/quantization/fold_search.h"

namespace burnish {

/// Applies a plan's edits to one block, in float32. After each fold and each rotation it runs a
/// probe of a few random tokens, and throws InputError if the block's output has changed.
class BlockEditor {
 public:
  /// The block's weights must be dense. All arguments must outlive this object.
  BlockEditor(Context& context, const Model& model, int64_t index, Block& block);

  void rotate(const RotationEdit& edit);

  /// Chooses and folds the smoothing factors. With `propagates`, the last pass over `activations`
  /// replaces them with the block's output.
  void smooth(const SmoothingEdit& edit, const SetFinder& set_of, SequentialCalibrator& calibrator,
              Activations& activations, bool propagates);

  /// Rounds the block to the source's types. The first rank writes all of its tensors except the
  /// weights that will be quantized.
  void finish(const SetFinder& set_of, const TensorSink& sink);

 private:
  /// Returns what the block adds to the residual stream of the probe.
  Tensor respond();
  void check(const std::string& place, const std::string& where);
  void apply_fold(const SmoothingEdit& edit, const Fold& fold, std::vector<float> factors);
  Tensor narrow(const Weight& values, const std::string& module, bool bias);
  void write_vector(Tensor& values, const std::string& module, bool bias, const TensorSink& sink);

  Context& context_;
  const Model& model_;
  int64_t index_;
  Block& block_;
  Batch probe_;
  Tensor response_;
};

/// Throws InputError if the plan's rotations of the embedding and the head change the logits.
void check_embedding_and_head(Context& context, const Model& model, const QuantizationPlan& plan);

}  // namespace burnish
