#pragma once

#include "runtimes/gpu_models.h"
#include "runtimes/runtime_view.h"
#include "runtimes/vllm_kernels.h"

namespace burnish {

/// Where vLLM is to run.
struct VllmTarget {
  /// With none, only what holds on every GPU is said.
  std::optional<GpuModel> gpu;
  int64_t ranks = 1;  // Its tensor-parallel size.
};

struct VllmVerdict {
  std::map<std::string, int64_t> kernels;  // How many layers have each. Empty without a GPU.
  std::vector<Limit> limits;               // Each names the nearest scheme that would do, if any.
};

/// By the facts about its architecture, and the table of vllm_kernels.h.
VllmVerdict judge_for_vllm(const RuntimeView& view, const VllmTarget& target);

/// The sizes up to 16 among which vLLM can divide it. Empty if its heads are not known.
std::vector<int64_t> tensor_parallel_sizes(const RuntimeView& view);

/// Whether the shapes of some fused layers do not suit vLLM's kernel for their scheme, even on one
/// rank.
bool misfits_vllm(const VllmProduct& product);

}  // namespace burnish
