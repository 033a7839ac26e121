#pragma once

#include "backend/cuda/kernel.h"

namespace burnish::cuda {

/// What the CUDA back end needs from a GPU and its libraries. Kernels and products are
/// asynchronous, and run in the order of the calls. Thread-safe. Failures throw MachineError.
class Gpu : public Device, public std::enable_shared_from_this<Gpu> {
 public:
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual int64_t free_bytes() const = 0;

  /// These are as in Backend. A copy keeps the row stride.
  virtual Tensor empty(DType dtype, const Shape& shape) = 0;
  virtual Tensor staging(DType dtype, const Shape& shape) = 0;
  virtual Tensor upload(const Tensor& x) = 0;
  virtual Tensor spill(const Tensor& x) = 0;
  virtual void wait() = 0;
  virtual CommunicatorSetup link(const Bootstrap& ranks) = 0;

  virtual void launch(const Kernel& kernel, int blocks) = 0;

  /// Like Backend::gemm_each, but `a` and `b` may also both be BF16. F32 operands are rounded to
  /// TF32 unless the compute type in `options` is kFloat32. Sums are F32.
  virtual void gemm(std::span<const Product> products, GemmOptions options) = 0;
  /// Like Backend::cholesky, but a NaN may go unnoticed.
  virtual bool cholesky(const Tensor& a) = 0;
};

/// Opens the GPU for a rank, as make_cuda_backend describes.
std::shared_ptr<Gpu> open_gpu(int local_rank = 0);

/// Makes the back end without running the self-check.
std::unique_ptr<Backend> make_backend(std::shared_ptr<Gpu> gpu);
/// These make the objects behind Backend::sparse and Backend::training.
std::unique_ptr<SparseBackend> make_sparse_backend(Gpu& gpu);
std::unique_ptr<TrainingBackend> make_training_backend(Gpu& gpu);

}  // namespace burnish::cuda
