#pragma once

#include <mutex>

#include "backend/backend.h"
#include "backend/cuda/nvidia/streams.h"

struct cublasContext;
struct cusolverDnContext;

// Wrappers of cuBLAS, cuSOLVER and NCCL for row-major tensors. The libraries are loaded when a job
// asks for the GPU, so that the program starts without them. Thread-safe.

namespace burnish::cuda {

class Blas {
 public:
  /// Throws MachineError if the library is missing.
  explicit Blas(const Stream& stream);

  void gemm(const Product& product, GemmOptions options);
  /// A batched GEMM of products shaped like `first`. `addresses` is an I64 [3, count] matrix on the
  /// GPU, with the pointers to each a, b and c. All must be aligned to 16 bytes.
  void gemm_each(const Product& first, GemmOptions options, const Tensor& addresses);

 private:
  std::mutex mutex_;
  std::shared_ptr<cublasContext> handle_;
};

class Solver {
 public:
  /// Throws MachineError if the library is missing.
  explicit Solver(const Stream& stream);

  /// Returns the size of the workspace in floats.
  int64_t cholesky_workspace(const Tensor& a);
  /// `failure` is one I32, which becomes zero on success.
  void cholesky(const Tensor& a, const Tensor& workspace, const Tensor& failure);

 private:
  std::mutex mutex_;
  std::shared_ptr<cusolverDnContext> handle_;
};

/// Connects the current GPU to the other ranks' GPUs with NCCL. No other rank may use this GPU.
/// `owner` keeps the stream alive.
CommunicatorSetup connect_by_nccl(const Bootstrap& ranks, const Stream& stream,
                                  std::shared_ptr<void> owner);

}  // namespace burnish::cuda
