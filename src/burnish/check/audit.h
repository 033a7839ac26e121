#pragma once

// The rules of `burnish check` that need no pass over the weights. Each function adds its findings
// and continues. Checkpoint readers report problems as Flaw, and runtime rules report them as
// Limit.

#include "check/findings.h"
#include "model/tied_head.h"

namespace burnish {

/// Checks the tokenizer and the other files beside the weights. `config` may be null. `tokens` is
/// the number of rows in the embedding, and may be 0.
void audit_side_files(const fs::path& folder, const Json& config, int64_t tokens,
                      Findings& findings);
/// Finds only the side files whose damage shows without parsing: empty files, broken links and Git
/// LFS pointers.
void skim_side_files(const fs::path& folder, Findings& findings);

/// Finds config entries that compressed-tensors refuses, and scales that the config has no scheme
/// for.
void audit_config(const Source& source, Findings& findings);

/// Checks `targets` and `ignore` against the layers that no model family describes, and checks how
/// vLLM reads the two lists.
void audit_lists(const Source& source, const LayerIndex& layer_index, Findings& findings);

/// Checks fused layers, layouts that runtimes have dropped, and modules that runtimes expect to be
/// dense.
void audit_layers(const Source& source, const LayerIndex& layer_index, Findings& findings);

/// Checks the tied head and finds unused tensors. For a model without a family, it finds blocks
/// that lack a tensor which all the others have.
void audit_completeness(const Source& source, const LayerIndex& layer_index, Findings& findings);

/// Fused layers that have one scheme, but differ in a scale that they should share.
struct ScaleMismatch {
  std::vector<const QuantizedLayer*> layers;
  std::vector<std::string> tensors;  // The name of each layer's scale tensor.
  std::vector<float> scales;         // The value of each layer's scale.
  size_t widest = 0;                 // The index of the layer whose scale covers the widest range.
};
/// Compares the input scales of fused layers if `of_inputs` is set, and otherwise NVFP4's global
/// weight scales.
std::vector<ScaleMismatch> find_scale_mismatches(const Source& source,
                                                 const LayerIndex& layer_index, bool of_inputs);

}  // namespace burnish
