#pragma once

#include "jobs/job.h"
#include "recipe/plan.h"

namespace burnish {

/// Applies a plan's edits to one block, in float32. After each fold and each rotation it runs a few
/// random tokens, and throws InputError unless the block's output is what it was.
class BlockEditor {
 public:
  using Watcher = std::function<void(const Batch& batch, size_t stage, const Tensor& input)>;
  /// Runs the calibration rows through the block. Only an edit's last pass may replace them.
  using Pass = std::function<void(bool last, const Watcher& watcher)>;
  /// The block's weights must be dense. All arguments must outlive this.
  BlockEditor(Job& job, const Model& model, int64_t index, Block& block);

  void rotate(const Plan::Rotate& edit);

  /// Finds the set that a layer is quantized in, or null.
  using SetFinder = std::function<const Plan::Set*(const std::string& layer)>;
  void smooth(const Plan::Smooth& edit, const SetFinder& set_of, const Pass& pass);

  /// Rounds the block to the source's types, and writes all of it but the quantized weights.
  void finish(const SetFinder& set_of, const TensorSink& sink);

 private:
  /// What the block adds to the probe.
  Tensor respond();
  void check(const std::string& place, const std::string& where);
  Tensor narrow(const Weight& values, const std::string& name);
  void write_vector(Tensor& values, const std::string& name, const TensorSink& sink);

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
