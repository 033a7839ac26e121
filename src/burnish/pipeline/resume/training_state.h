#pragma once

#include "pipeline/output/output.h"
#include "training/optimizer.h"

namespace burnish {

/// The checkpoints of one training run, in its output's CheckpointFolders. Each is a model in F32
/// with the optimizer's state beside it, and is written atomically. Only the latest is kept.
class TrainingCheckpoints {
 public:
  /// A checkpoint's name is `prefix` and its step. `identity` is an object with everything that
  /// decides the result. Its keys appear in messages.
  TrainingCheckpoints(Context& context, Output& output, std::string prefix, Json identity);

  /// Returns the checkpoint from which a run of `steps` steps can resume. Throws InputError if it
  /// is another run's, unless the output may be overwritten.
  [[nodiscard]] std::optional<fs::path> find(int64_t steps) const;
  /// Fills the optimizer's tensors, and returns the `progress` that was saved with them.
  Json load(const fs::path& folder, const Model& model, SparseOptimizer& optimizer) const;
  fs::path save(const Model& model, const SparseOptimizer& optimizer, const Json& progress) const;

 private:
  [[nodiscard]] std::map<int64_t, fs::path> by_step(const std::vector<fs::path>& folders) const;
  [[nodiscard]] std::vector<std::string> differences(const fs::path& folder) const;
  [[nodiscard]] std::optional<fs::path> choose(int64_t steps) const;

  Context& context_;
  Output& output_;
  std::string prefix_;
  Json identity_;
};

}  // namespace burnish
