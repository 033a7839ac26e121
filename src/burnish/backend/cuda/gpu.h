#pragma once

#include "backend/cuda/kernel.h"

namespace burnish::cuda {

/// What the CUDA back end needs of a GPU and its libraries. Kernels and products run in the order
/// in which they are given, after the call has returned. Thread-safe. Failures throw MachineError.
class Gpu : public Device, public std::enable_shared_from_this<Gpu> {
 public:
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual int64_t free_bytes() const = 0;

  /// As in Backend. A copy keeps the gaps between the rows.
  virtual Tensor empty(DType dtype, const Shape& shape) = 0;
  virtual Tensor staging(DType dtype, const Shape& shape) = 0;
  virtual Tensor upload(const Tensor& x) = 0;
  virtual Tensor spill(const Tensor& x) = 0;
  virtual void wait() = 0;
  virtual CommunicatorSetup link(const Bootstrap& ranks) = 0;

  virtual void launch(const Kernel& kernel, int blocks) = 0;

  /// As Backend::gemm_each, but `a` and `b` may also both be BF16, and with any leeway F32 ones
  /// keep 11 bits. The sums are F32.
  virtual void gemm(std::span<const Product> products, GemmOptions options) = 0;
  /// As in Backend, but a NaN may go unnoticed.
  virtual bool cholesky(const Tensor& a) = 0;
};

/// As make_cuda_backend chooses it.
std::shared_ptr<Gpu> open_gpu(int place = 0);

/// Where `Backend::empty` and `Backend::upload` leave tensors. The host is for checks that read
/// them.
enum class Residence { kDevice, kHost };

/// Unchecked.
std::unique_ptr<Backend> make_backend(std::shared_ptr<Gpu> gpu,
                                      Residence residence = Residence::kDevice);
/// Its parts.
std::unique_ptr<SparseBackend> make_sparse_backend(Gpu& gpu);
std::unique_ptr<TrainingBackend> make_training_backend(Gpu& gpu);

}  // namespace burnish::cuda
