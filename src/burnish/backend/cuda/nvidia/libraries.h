#pragma once

#include <mutex>

#include "backend/backend.h"
#include "backend/cuda/nvidia/streams.h"

struct cublasContext;
struct cusolverDnContext;

// cuBLAS and cuSOLVER, on row-major tensors. They are opened when a job asks for the GPU, so that
// the program starts without them. Thread-safe.

namespace burnish::cuda {

class Blas {
 public:
  /// Throws MachineError if the library is missing.
  explicit Blas(const Stream& stream);

  void gemm(const Product& product, GemmOptions options);
  /// Several like `first`. `addresses` is an I64 matrix on the GPU: each a, each b and each c,
  /// which all start on 16 bytes.
  void gemm_each(const Product& first, GemmOptions options, const Tensor& addresses);

 private:
  std::mutex mutex_;
  std::shared_ptr<cublasContext> handle_;
};

class Solver {
 public:
  /// Throws MachineError if the library is missing.
  explicit Solver(const Stream& stream);

  /// In floats.
  int64_t cholesky_room(const Tensor& a);
  /// `failure` is one I32, and becomes zero if all went well.
  void cholesky(const Tensor& a, const Tensor& room, const Tensor& failure);

 private:
  std::mutex mutex_;
  std::shared_ptr<cusolverDnContext> handle_;
};

}  // namespace burnish::cuda
