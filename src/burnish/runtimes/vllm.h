#pragma once

#include "runtimes/gpu_models.h"
#include "runtimes/runtime_view.h"
#include "runtimes/vllm_kernels.h"

namespace burnish {

const InferenceRuntime& vllm_runtime();

// The rest of this file serves `--gpu` and the tensor-parallel sizes, which only vLLM has.

/// Where vLLM is to run.
struct VllmTarget {
  /// Without a GPU, only the limits that hold on every GPU are reported.
  std::optional<GpuModel> gpu;
  int64_t ranks = 1;  // The tensor-parallel size.
};

struct VllmVerdict {
  /// The number of layers that each kernel runs. Empty without a GPU.
  std::map<std::string, int64_t> kernels;
  std::vector<Limit> limits;  // Each message names the nearest supported scheme, if there is one.
};

/// Judges a checkpoint by the architecture facts and the kernel table of vllm_kernels.h.
VllmVerdict judge_for_vllm(const RuntimeView& view, const VllmTarget& target);

/// Returns the tensor-parallel sizes, up to 16, at which vLLM can load the checkpoint. The list is
/// empty if the number of attention heads is unknown.
std::vector<int64_t> tensor_parallel_sizes(const RuntimeView& view);

}  // namespace burnish
