#pragma once

#include <string>
#include <vector>

namespace burnish {

/// One of NVIDIA's GPUs, as far as a runtime's choice of kernels goes.
struct GpuModel {
  std::string name;
  int capability = 0;  // 89 for compute capability 8.9.

  /// "L4 (compute capability 8.9)".
  [[nodiscard]] std::string description() const;
};

/// From a name as people or nvidia-smi write it, such as "h100" or "NVIDIA A100-SXM4-80GB", or from
/// a capability, such as "sm_90" or "8.9". Throws InputError with the nearest name.
GpuModel find_gpu_model(const std::string& text);
std::vector<std::string> gpu_names();

}  // namespace burnish
