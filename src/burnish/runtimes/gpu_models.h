#pragma once

#include <string>
#include <vector>

namespace burnish {

/// An NVIDIA GPU, with the properties that decide a runtime's choice of kernels.
struct GpuModel {
  std::string name;
  int capability = 0;  // 89 for compute capability 8.9.

  /// Returns text such as "L4 (compute capability 8.9)".
  [[nodiscard]] std::string description() const;
};

/// Finds a GPU by a name as people or nvidia-smi write it, such as "h100" or "NVIDIA
/// A100-SXM4-80GB", or by a compute capability, such as "sm_90" or "8.9". For an unknown GPU it
/// throws InputError, which suggests the nearest name.
GpuModel find_gpu_model(const std::string& text);
std::vector<std::string> gpu_names();

}  // namespace burnish
