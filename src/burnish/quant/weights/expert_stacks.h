#pragma once

// Experts that a checkpoint stacks in tensors of three axes, seen as the separate layers that
// runtimes load once they are quantized: `<MoE module>.experts.<number>.<projection>`.

#include "quant/names/architecture.h"
#include "quant/weights/slabs.h"
#include "quant/weights/slice.h"

namespace burnish {

struct StackedLayer {
  Slice weight;               // [out, in].
  std::optional<Slice> bias;  // [out, 1].
};

inline bool is_expert(std::string_view module) {
  return module.find(".experts.") != std::string_view::npos;
}

/// The module that holds an expert's layer, such as "model.layers.0.mlp.experts".
inline std::string experts_of(const std::string& module) {
  return module.substr(0, module.rfind(".experts.")) + ".experts";
}

/// The tensors that stack the experts of one block.
struct ExpertStacks {
  /// Each expert's layers, by name. They point into `weights` and `biases`.
  [[nodiscard]] std::map<std::string, StackedLayer> layers(const ExpertFacts& facts) const;
  /// The layout that the stacks have when they are dense.
  [[nodiscard]] ExpertLayout layout() const;

  std::string module;  // As `experts_of` gives it.
  /// Gate, up and down; or gate and up in one tensor, and down; or up and down.
  std::vector<const StoredWeight*> weights;
  std::vector<const StoredWeight*> biases;  // One for each of the weights. Any may be null.
  bool transposed = false;                  // The weights' shapes are [experts, in, out].
};

/// Both point into `weights`, and throw InputError for a stack that is incomplete.
std::vector<ExpertStacks> find_expert_stacks(const StoredWeights& weights);
std::map<std::string, StackedLayer> find_stacked_layers(const StoredWeights& weights);

/// Whether `find_expert_stacks` would know stacks of these names, as ExpertLayout has them.
bool are_stack_names(const std::vector<std::string>& stacks);

/// The names of an expert's layers, given that it has so many.
std::vector<std::string> projection_names(const ExpertFacts& facts, size_t count);

/// A stack as a dense checkpoint has it.
TensorInfo dense_stack(const StoredWeight& stack);

/// Takes whole tensors by the names in `slices`, and hands `sink` each expert's part of a stack
/// once that is complete. All else passes through. `backend` and `slices` must outlive the result,
/// and only one thread may use it.
TensorSink restacking(Backend& backend, const std::map<std::string, Slice>& slices,
                      TensorSink sink);

}  // namespace burnish
