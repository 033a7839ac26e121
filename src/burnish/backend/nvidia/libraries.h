#pragma once

#include <mutex>

#include "backend/backend.h"
#include "backend/nvidia/streams.h"

struct cublasContext;
struct cusolverDnContext;

// cuBLAS and cuSOLVER, on row-major tensors. They are opened when a job asks for the GPU, so that
// the program starts without them. Thread-safe.

namespace burnish::cuda {

class Blas {
 public:
  /// Throws MachineError if the library is missing.
  explicit Blas(const Stream& stream);

  void gemm(const Tensor& a, const Tensor& b, GemmOptions options, const Tensor& c);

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
