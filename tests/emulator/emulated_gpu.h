#pragma once

#include <atomic>

#include "backend/cuda/gpu.h"

namespace burnish::cuda {

/// Runs the CUDA back end's own kernels on the CPU, with the CPU back end in place of NVIDIA's
/// libraries. Its memory starts out as NaNs, and host code may not access it. If the environment
/// sets EMULATED_GPU_APART, ranks get no device communicator.
class EmulatedGpu : public Gpu {
 public:
  /// `bytes` is only reported as free memory. Allocations never fail.
  explicit EmulatedGpu(int64_t bytes = int64_t{1} << 34) : bytes_(bytes) {}

  [[nodiscard]] std::string name() const override { return "emulated"; }
  [[nodiscard]] int64_t free_bytes() const override { return bytes_; }

  Tensor empty(DType dtype, const Shape& shape) override;
  Tensor staging(DType dtype, const Shape& shape) override { return {dtype, shape}; }
  Tensor upload(const Tensor& x) override;
  Tensor download(const Tensor& x) override;
  Tensor spill(const Tensor& x) override { return download(x); }
  void wait() override {}
  CommunicatorSetup link(const Bootstrap& ranks) override;

  void launch(const Kernel& kernel, int blocks) override;
  void gemm(std::span<const Product> products, GemmOptions options) override;
  bool cholesky(const Tensor& a) override;

 private:
  std::shared_ptr<std::byte> allocate(int64_t bytes);

  int64_t bytes_;
  std::unique_ptr<Backend> libraries_ = make_cpu_backend();
};

}  // namespace burnish::cuda
