#pragma once

// Which layout an output gives its experts, and how dense experts get into it.

#include <deque>

#include "model/layer_index.h"
#include "quant/weights/expert_stacks.h"
#include "runtimes/runtime_target.h"

namespace burnish {

/// The key of `quantization_config` that records how the source stored its experts, where the
/// output stores them in another way. A dense copy of the output gets that layout back.
inline constexpr const char* kSourceExperts = "source_experts";

/// By the module that holds the experts.
using ExpertLayouts = std::map<std::string, ExpertLayout>;

/// Those of a source's main model, whether they are dense or quantized.
ExpertLayouts expert_layouts(const Source& source, const LayerIndex& layer_index);

/// Whether it is a layer of any expert but a block's first, which stands for all in most rules.
bool is_later_expert(const std::string& module);

/// The kind of storage in ExpertFacts::dense_layouts, given the encoding of a checkpoint's first
/// quantized layer, which is null if it has none.
std::string_view storage_beside_experts(const Encoding* first_quantized);
LoadOutcome dense_layout_outcome(const Architecture& architecture, const ExpertLayout& layout,
                                 RuntimeId runtime, std::string_view storage);

/// The layout for dense experts that now have the `current` one. It is the original's, unless one
/// of the target's runtimes would then fail and another layout would serve it.
ExpertLayout choose_dense_layout(const Source& source, const ExpertLayout& current,
                                 const RuntimeTarget& target, std::string_view storage);

/// The tensors of dense experts that an output stores in another layout than its source does.
struct ExpertMoves {
  struct Tensor {
    Slice source;
    Shape shape;                 // As a tensor of its own.
    std::optional<Slice> place;  // In its new stack, if it gets one.
  };

  /// Returns false, and adds nothing, if the experts do not fit that layout.
  bool add(const Source& source, const std::string& experts,
           std::span<const LinearLayer* const> layers, const ExpertLayout& layout);

  std::map<std::string, Tensor> tensors;  // By the name that each has as a tensor of its own.
  std::deque<StoredWeight> stacks;        // The places point into these.
};

/// The output's config, given its `section` on quantization, which may be null. With `retypes`, it
/// gets ExpertFacts::text_type. `changed` is the source's layout of experts, if the output has
/// another.
Json config_with_experts(const Source& source, const Json& section, bool retypes,
                         const std::optional<ExpertLayout>& changed);

}  // namespace burnish
