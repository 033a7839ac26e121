#pragma once

// The dated table: which kernel vLLM takes for a layer on an NVIDIA GPU, as it is installed and
// with no flags. tests/python/test_vllm.py holds it to that release's own choices.

#include "quant/formats/format.h"

namespace burnish {

inline constexpr const char* kVllmDate = "2026-12-24";  // Of the release that `release_of` names.

/// The sizes that its fast integer kernels take, from the largest.
inline constexpr std::array<int64_t, 3> kUsualGroupSizes = {128, 64, 32};

/// One rank's share of some layers that vLLM fuses.
struct VllmProduct {
  QuantizedLayer layer;       // The first of them, whole.
  std::vector<int64_t> rows;  // Of each.
  int64_t columns = 0;
  std::string_view method;  // The checkpoint's dialect.
  bool bf16 = true;         // Otherwise the model runs in float16.
};

struct VllmChoice {
  std::string_view kernel;    // Empty if it is refused.
  bool skips_inputs = false;  // The scheme rounds the inputs, but the kernel does not.

  // For a refusal.
  std::string_view topic;
  std::string reason;        // A clause about the layer.
  bool convertible = false;  // As in Limit.
};

VllmChoice choose_vllm_kernel(const VllmProduct& product, int capability);

}  // namespace burnish
