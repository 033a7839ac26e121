#pragma once

// Which kernel one release of vLLM chooses for a layer on an NVIDIA GPU, with a default
// installation and no flags. tests/python/test_vllm.py compares this table with the release's own
// choices.

#include "quant/formats/format.h"

namespace burnish {

/// The date of the release that `release_of` names.
inline constexpr const char* kVllmDate = "2026-12-24";

/// The group sizes that vLLM's fast integer kernels support, the largest first.
inline constexpr std::array<int64_t, 3> kUsualGroupSizes = {128, 64, 32};

/// One rank's shard of a set of layers that vLLM fuses.
struct VllmShard {
  QuantizedLayer layer;       // The first of the layers, unsharded.
  std::vector<int64_t> rows;  // The output channels of each layer's shard.
  int64_t columns = 0;
  std::string_view method;  // The checkpoint's `quant_method`.
  bool bf16 = true;         // Otherwise the model runs in float16.
};

struct VllmChoice {
  std::string_view kernel;    // Empty if vLLM refuses the layer.
  bool skips_inputs = false;  // The scheme quantizes activations, but the kernel does not.

  // The remaining members describe a refusal.
  std::string_view topic;
  std::string reason;        // A clause about the layer.
  bool convertible = false;  // As in Limit.
};

VllmChoice choose_vllm_kernel(const VllmShard& shard, int capability);

}  // namespace burnish
