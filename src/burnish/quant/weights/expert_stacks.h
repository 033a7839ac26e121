#pragma once

// Presents experts that a checkpoint stacks in 3-D tensors as the separate layers that runtimes
// load once they are quantized: `<MoE module>.experts.<number>.<projection>`.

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

/// Returns the module that holds an expert's layer, such as "model.layers.0.mlp.experts".
inline std::string experts_of(const std::string& module) {
  return module.substr(0, module.rfind(".experts.")) + ".experts";
}

/// The tensors that stack the experts of one block.
struct ExpertStacks {
  /// Returns each expert's layers, by name. They point into `weights` and `biases`.
  [[nodiscard]] std::map<std::string, StackedLayer> layers(const ExpertFacts& facts) const;
  /// The layout that the stacks have when they are dense.
  [[nodiscard]] ExpertLayout layout() const;

  std::string module;  // The module's name, as `experts_of` returns it.
  /// The stacks are {gate, up, down}, {fused gate and up, down} or {up, down}.
  std::vector<const StoredWeight*> weights;
  std::vector<const StoredWeight*> biases;  // Each weight has an entry, which may be null.
  bool transposed = false;                  // Whether the weights are [experts, in, out].
};

/// The results of both functions point into `weights`. Both throw InputError for an incomplete
/// stack.
std::vector<ExpertStacks> find_expert_stacks(const StoredWeights& weights);
std::map<std::string, StackedLayer> find_stacked_layers(const StoredWeights& weights);

/// Whether `find_expert_stacks` recognizes these names, which are given as in ExpertLayout::stacks.
bool are_stack_names(const std::vector<std::string>& stacks);

/// Returns the names of the layers of an expert that has `count` projections.
std::vector<std::string> projection_names(const ExpertFacts& facts, size_t count);

/// Returns the name, dtype and shape that a stack has in a dense checkpoint.
TensorInfo dense_stack(const StoredWeight& stack);

/// Returns a sink that puts separate expert layers back into stacks. It takes whole tensors under
/// the names in `slices`, and passes each expert's part of a stack to `sink` once that part is
/// complete. Other tensors pass through. `backend` and `slices` must outlive the result, which is
/// not thread-safe.
TensorSink restacking(Backend& backend, const std::map<std::string, Slice>& slices,
                      TensorSink sink);

}  // namespace burnish
