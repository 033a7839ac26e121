#pragma once

// Chooses how an output stores its experts (one by one, or stacked in 3-D tensors), and rearranges
// dense experts into that layout.

#include <deque>

#include "quant/weights/expert_stacks.h"
#include "runtimes/inference_runtime.h"

namespace burnish {

/// The key of `quantization_config` that records how the source stored its experts, where the
/// output stores them in another way. A dense copy of the output gets that layout back.
inline constexpr const char* kSourceExperts = "source_experts";

/// Keyed by the module that holds the experts.
using ExpertLayouts = std::map<std::string, ExpertLayout>;

/// Returns the expert layouts of a source's main model, whether its experts are dense or quantized.
ExpertLayouts expert_layouts(const Source& source, const LayerIndex& layer_index);

/// Whether `module` belongs to any expert but a block's first. Most rules check only the first.
bool is_later_expert(const std::string& module);

/// Returns the kind of storage to look up in ExpertFacts::dense_layouts. `first_quantized` is the
/// encoding of the checkpoint's first quantized layer, or null if it has none.
std::string_view storage_beside_experts(const Encoding* first_quantized);

/// Returns the layout in which to write dense experts that now have the layout `current`. This is
/// the original model's layout, unless one of `runtimes` would fail on it and would load
/// another.
ExpertLayout choose_dense_layout(const Source& source, const ExpertLayout& current,
                                 const InferenceRuntimes& runtimes, std::string_view storage);

/// The tensors of dense experts whose layout in the output differs from the source's.
struct ExpertMoves {
  struct Tensor {
    Slice source;
    Shape shape;                 // The shape when it is not stacked.
    std::optional<Slice> place;  // The tensor's position in its new stack, if it is stacked.
  };

  /// Adds the tensors of `layers`. Returns false, and adds nothing, if they do not fit `layout`.
  bool add(const Source& source, const std::string& experts,
           std::span<const LinearLayer* const> layers, const ExpertLayout& layout);

  std::map<std::string, Tensor> tensors;  // Keyed by each tensor's unstacked name.
  std::deque<StoredWeight> stacks;        // Each Tensor::place points into one of these.
};

/// Returns the output's config with `section`, which may be null, as its quantization config.
/// `changed` is the source's expert layout, if the output's differs from it.
Json config_with_experts(const Source& source, const Json& section,
                         const std::optional<ExpertLayout>& changed);

/// Gives the language model in a quantized model's config the model type `type`. The former type is
/// recorded, so that `config_with_experts` can restore it.
Json with_recorded_text_type(const Json& config, const std::string& type);

}  // namespace burnish
