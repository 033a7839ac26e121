#pragma once

// Experts that a checkpoint stacks in tensors of three axes, seen as the separate layers that
// runtimes load once they are quantized: `<experts>.<number>.<projection>`.

#include "formats/slabs.h"
#include "formats/slice.h"

namespace burnish {

struct StackedLayer {
  Slice weight;               // [out, in].
  std::optional<Slice> bias;  // [out, 1].
};

inline bool is_expert(std::string_view module) {
  return module.find(".experts.") != std::string_view::npos;
}

/// By name. The result points into `weights`. Throws InputError for a stack that is incomplete.
std::map<std::string, StackedLayer> find_stacked_layers(const StoredWeights& weights);

/// A stack as a dense checkpoint has it.
TensorInfo dense_stack(const StoredWeight& stack);

/// Takes whole tensors by the names in `slices`, and hands `sink` each expert's part of a stack
/// once that is complete. All else passes through. `backend` and `slices` must outlive the result.
TensorSink restacking(Backend& backend, const std::map<std::string, Slice>& slices,
                      TensorSink sink);

}  // namespace burnish
