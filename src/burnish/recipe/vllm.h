#pragma once

#include "recipe/gpu_models.h"
#include "recipe/lineup.h"
#include "recipe/vllm_kernels.h"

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
VllmVerdict judge_for_vllm(const Lineup& lineup, const VllmTarget& target);

/// The sizes up to 16 among which vLLM can divide it. Empty if its heads are not known.
std::vector<int64_t> tensor_parallel_sizes(const Lineup& lineup);

/// Whether the shapes of a set's layers do not suit vLLM's kernel for their scheme, even on one
/// rank.
bool misfits_vllm(const Plan::Set& set, std::string_view method);

}  // namespace burnish
