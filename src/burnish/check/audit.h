#pragma once

// The rules of `burnish check` that need no pass over the weights. Each adds what it finds, and
// goes on. What readers find on their way arrives as Flaw, and what runtimes dislike as Limit.

#include "check/findings.h"
#include "model/tied_head.h"

namespace burnish {

/// The tokenizer and the rest. `config` may be null, and `tokens`, the embedding's rows, may be 0.
void audit_side_files(const fs::path& folder, const Json& config, int64_t tokens,
                      Findings& findings);
/// Only what shows without parsing any: those that are empty, or stand for a file that is
/// elsewhere.
void skim_side_files(const fs::path& folder, Findings& findings);

/// What compressed-tensors refuses in its config, and scales for which that has no use.
void audit_config(const Source& source, Findings& findings);

/// `targets` and `ignore` against the layers that no family has vouched for, and as vLLM reads
/// them.
void audit_lists(const Source& source, const LayerIndex& layer_index, Findings& findings);

/// Fused sets, layouts that runtimes have dropped, and parts that they keep dense.
void audit_layers(const Source& source, const LayerIndex& layer_index, Findings& findings);

/// The tied head, unused tensors and, without a family, blocks that lack what the others have.
void audit_completeness(const Source& source, const LayerIndex& layer_index, Findings& findings);

/// A fused set in one scheme, with a scale that its layers should share and do not.
struct Discord {
  std::vector<const QuantizedLayer*> layers;
  std::vector<std::string> tensors;  // That hold each one's scale,
  std::vector<float> scales;         // and its value there.
  size_t widest = 0;                 // The layer whose scale covers the most.
};
/// Of NVFP4's global scales, or else of the scales of inputs.
std::vector<Discord> find_discords(const Source& source, const LayerIndex& layer_index,
                                   bool of_inputs);

}  // namespace burnish
