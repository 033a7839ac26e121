#pragma once

#include "pipeline/output/output.h"
#include "training/optimizer.h"

namespace burnish {

/// The checkpoints of one run of training, in its output's CheckpointFolders. Each is a model in
/// F32 with the rest of the state beside it, and appears whole or not at all. Only the last is
/// kept.
class TrainingCheckpoints {
 public:
  /// Their names are `prefix` and the step. `identity` is an object that holds all that decides the
  /// result, under names for messages.
  TrainingCheckpoints(Job& job, Output& output, std::string prefix, Json identity);

  /// The one to go on from, towards so many steps. Throws InputError if it is another run's, unless
  /// the output may be overwritten.
  [[nodiscard]] std::optional<fs::path> find(int64_t steps) const;
  /// Fills the optimizer's tensors, and returns the `progress` that was saved with them.
  Json load(const fs::path& folder, const Model& model, SparseOptimizer& optimizer) const;
  fs::path save(const Model& model, const SparseOptimizer& optimizer, const Json& progress) const;

 private:
  [[nodiscard]] std::map<int64_t, fs::path> by_step(const std::vector<fs::path>& folders) const;
  [[nodiscard]] std::vector<std::string> differences(const fs::path& folder) const;
  [[nodiscard]] std::optional<fs::path> choose(int64_t steps) const;

  Job& job_;
  Output& output_;
  std::string prefix_;
  Json identity_;
};

}  // namespace burnish
