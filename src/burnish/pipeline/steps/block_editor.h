#pragma once

#include "pipeline/steps/fold_search.h"

namespace burnish {

/// Applies a plan's edits to one block, in float32. After each fold and each rotation it runs a few
/// random tokens, and throws InputError unless the block's output is what it was.
class BlockEditor {
 public:
  /// The block's weights must be dense. All arguments must outlive this.
  BlockEditor(Job& job, const Model& model, int64_t index, Block& block);

  void rotate(const Plan::Rotate& edit);

  /// Runs `stream` through the block. If it `propagates`, the last pass replaces it.
  void smooth(const Plan::Smooth& edit, const SetFinder& set_of, SequentialCalibrator& walk,
              Activations& stream, bool propagates);

  /// Rounds the block to the source's types, and the first rank writes all of it but the quantized
  /// weights.
  void finish(const SetFinder& set_of, const TensorSink& sink);

 private:
  /// What the block adds to the probe.
  Tensor respond();
  void check(const std::string& place, const std::string& where);
  void apply_fold(const Plan::Smooth& edit, const Fold& fold, std::vector<float> factors);
  Tensor narrow(const Weight& values, const std::string& module, bool bias);
  void write_vector(Tensor& values, const std::string& module, bool bias, const TensorSink& sink);

  Job& job_;
  const Model& model_;
  int64_t index_;
  Block& block_;
  Batch probe_;
  Tensor response_;
};

/// The same check for what the plan's rotations do to the embedding and the head together.
void check_ends(Job& job, const Model& model, const Plan& plan);

}  // namespace burnish
