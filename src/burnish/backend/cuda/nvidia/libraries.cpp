#include "backend/cuda/nvidia/libraries.h"

#include <cublas_v2.h>
#include <cusolverDn.h>

#include "backend/cuda/nvidia/library.h"

namespace burnish::cuda {
namespace {

#define BURNISH_FIND(function) library.find<decltype(function)>(#function)

struct Cublas {
  // The header overloads these two functions, so their types are spelled out.
  using Gemm = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                              const void*, const void*, cudaDataType, int, const void*,
                              cudaDataType, int, const void*, void*, cudaDataType, int,
                              cublasComputeType_t, cublasGemmAlgo_t);
  using GemmEach = cublasStatus_t(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int,
                                  int, const void*, const void* const*, cudaDataType, int,
                                  const void* const*, cudaDataType, int, const void*, void* const*,
                                  cudaDataType, int, int, cublasComputeType_t, cublasGemmAlgo_t);

  Library library{"cublas", CUBLAS_VER_MAJOR};
  decltype(&cublasCreate_v2) create = BURNISH_FIND(cublasCreate_v2);
  decltype(&cublasDestroy_v2) destroy = BURNISH_FIND(cublasDestroy_v2);
  decltype(&cublasSetStream_v2) set_stream = BURNISH_FIND(cublasSetStream_v2);
  Gemm* gemm = library.find<Gemm>("cublasGemmEx");
  GemmEach* gemm_each = library.find<GemmEach>("cublasGemmBatchedEx");
};

struct Cusolver {
  Library library{"cusolver", CUSOLVER_VER_MAJOR};
  decltype(&cusolverDnCreate) create = BURNISH_FIND(cusolverDnCreate);
  decltype(&cusolverDnDestroy) destroy = BURNISH_FIND(cusolverDnDestroy);
  decltype(&cusolverDnSetStream) set_stream = BURNISH_FIND(cusolverDnSetStream);
  decltype(&cusolverDnSpotrf_bufferSize) workspace = BURNISH_FIND(cusolverDnSpotrf_bufferSize);
  decltype(&cusolverDnSpotrf) cholesky = BURNISH_FIND(cusolverDnSpotrf);
};

template <typename Context, typename Functions>
std::shared_ptr<Context> open_handle(const Functions& functions, const Stream& stream) {
  Context* context = nullptr;
  functions.library.check(functions.create(&context));
  std::shared_ptr<Context> handle(context, functions.destroy);
  functions.library.check(functions.set_stream(context, stream.get()));
  return handle;
}

int narrow(int64_t size) { return static_cast<int>(size); }

template <typename T = float>
T* address_of(const Tensor& x) {
  return reinterpret_cast<T*>(x.storage().get());
}

// To a column-major library each matrix is its transpose, and c^T = b^T a^T. The plain and batched
// functions differ only in how they take the pointers, and in the batch count.
template <typename Function, typename Address, typename... Count>
int multiply(Function* function, cublasHandle_t handle, const Product& product, GemmOptions options,
             std::array<Address, 3> pointers, Count... count) {
  const auto& [a, b, c] = product;
  const auto operation = [](bool transposed) { return transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  const cudaDataType type = a.dtype() == DType::kBF16 ? CUDA_R_16BF : CUDA_R_32F;
  const bool rounds = type == CUDA_R_32F && options.compute_type != ComputeType::kFloat32;
  const float beta = options.accumulate ? 1 : 0;
  return function(handle, operation(options.transpose_b), operation(options.transpose_a),
                  narrow(c.columns()), narrow(c.rows()),
                  narrow(options.transpose_a ? a.rows() : a.columns()), &options.alpha, pointers[1],
                  type, narrow(b.stride()), pointers[0], type, narrow(a.stride()), &beta,
                  pointers[2], CUDA_R_32F, narrow(c.stride()), count...,
                  rounds ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

}  // namespace

Blas::Blas(const Stream& stream) : handle_(open_handle<cublasContext>(load<Cublas>(), stream)) {}

void Blas::gemm(const Product& product, GemmOptions options) {
  const auto& cublas = load<Cublas>();
  const std::array pointers{address_of(product.a), address_of(product.b), address_of(product.c)};
  const std::lock_guard lock(mutex_);
  cublas.library.check(multiply(cublas.gemm, handle_.get(), product, options, pointers));
}

void Blas::gemm_each(const Product& first, GemmOptions options, const Tensor& addresses) {
  const auto& cublas = load<Cublas>();
  const int64_t count = addresses.columns();
  void** list = address_of<void*>(addresses);
  const std::lock_guard lock(mutex_);
  cublas.library.check(multiply(cublas.gemm_each, handle_.get(), first, options,
                                std::array{list, list + count, list + 2 * count}, narrow(count)));
}

Solver::Solver(const Stream& stream)
    : handle_(open_handle<cusolverDnContext>(load<Cusolver>(), stream)) {}

int64_t Solver::cholesky_workspace(const Tensor& a) {
  const auto& cusolver = load<Cusolver>();
  int floats = 0;
  const std::lock_guard lock(mutex_);
  cusolver.library.check(cusolver.workspace(handle_.get(), CUBLAS_FILL_MODE_UPPER, narrow(a.rows()),
                                            address_of(a), narrow(a.stride()), &floats));
  return floats;
}

// cuSOLVER is column-major, so our lower triangle is its upper one.
void Solver::cholesky(const Tensor& a, const Tensor& workspace, const Tensor& failure) {
  const auto& cusolver = load<Cusolver>();
  const std::lock_guard lock(mutex_);
  cusolver.library.check(cusolver.cholesky(handle_.get(), CUBLAS_FILL_MODE_UPPER, narrow(a.rows()),
                                           address_of(a), narrow(a.stride()), address_of(workspace),
                                           narrow(workspace.columns()), address_of<int>(failure)));
}

}  // namespace burnish::cuda
