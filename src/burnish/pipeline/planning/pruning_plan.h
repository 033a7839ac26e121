#pragma once

#include "pipeline/planning/plan.h"

namespace burnish {

/// The modules that a job has pruned, each with its N:M structure if it has one.
using PrunedStructures = std::map<std::string, Structure>;

/// The dense output of a one-shot pruning step, and the layers to prune.
struct PruningPlan : Plan {
  struct Layer {
    std::string name;
    Slice source;
    std::string tensor;       // The name of the output tensor.
    bool transposed = false;  // The output tensor is [in, out].
    Sparsity sparsity;
  };

  std::vector<Layer> layers;
  bool calibrates_tower = false;
  std::string recipe;  // The equivalent YAML, if the recipe came from flags.
  std::vector<SelectorMatch> selectors;
};

/// The dense output of a training step, and the tensors that each mask applies to.
struct TrainingPlan : Plan {
  TrainingStage stage;
  std::vector<SelectorMatch> selectors;
};

/// Resolves a modifier against the source's headers. Throws InputError if it does not suit them.
PruningPlan plan_pruning(const Pruning& pruning, const Source& source, Log& log);
/// Resolves a training stage. The zeros of the `pruned` modules are kept, whatever the stage says.
TrainingPlan plan_training(const Training& training, const Source& source,
                           const PrunedStructures& pruned, Log& log);

}  // namespace burnish
