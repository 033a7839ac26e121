#include "emulated_gpu.h"

#include <cstring>

#include "backend/cuda/kernels/all.h"
#include "base/error.h"
#include "ops/ops.h"
#include "tensor/buffer_pool.h"
#include "threads.h"

namespace burnish::cuda {
namespace {

Tensor exposed(const Tensor& x) {
  BURNISH_ASSERT(!x.on_host());
  return x.over(x.storage(), nullptr);
}

Tensor copy_to(const Tensor& copy, const Tensor& x) {
  std::memcpy(copy.storage().get(), x.storage().get(), x.storage_bytes());
  return copy;
}

}  // namespace

std::shared_ptr<std::byte> EmulatedGpu::allocate(int64_t bytes) {
  const std::shared_ptr<std::byte> memory = allocate_buffer(bytes);
  std::memset(memory.get(), 0xff, bytes);
  return {memory.get(), [memory, alive = shared_from_this()](std::byte* /*unused*/) {}};
}

Tensor EmulatedGpu::empty(DType dtype, const Shape& shape) {
  return {dtype, shape, allocate(element_count(shape) * size_of(dtype)), this};
}

Tensor EmulatedGpu::upload(const Tensor& x) {
  return copy_to(x.over(allocate(x.storage_bytes()), this), x);
}

Tensor EmulatedGpu::download(const Tensor& x) {
  return copy_to(x.over(allocate_buffer(x.storage_bytes()), nullptr), x);
}

void EmulatedGpu::launch(const Kernel& kernel, int blocks) {
  std::visit(
      [&]<typename Arguments>(const Arguments& arguments) {
        if constexpr (ChunkKernel<Arguments>) {
          // Backwards, since nothing may depend on the order.
          const int64_t count = std::min<int64_t>(arguments.chunks.count, int64_t{blocks} * kBlock);
          for (auto index = static_cast<int>(count); index-- > 0;) run(arguments, index);
        } else {
          emulate_blocks(blocks, kThreadsOf<Arguments>, [&] { run(arguments); });
        }
      },
      kernel);
}

void EmulatedGpu::gemm(std::span<const Product> products, GemmOptions options) {
  const auto layout = [](const Product& product) {
    const auto& [a, b, c] = product;
    return std::tuple(a.shape(), a.stride(), b.shape(), b.stride(), c.stride());
  };
  for (const Product& product : products) {
    const auto& [a, b, c] = product;
    BURNISH_ASSERT(layout(product) == layout(products[0]));
  BURNISH_ASSERT(a.dtype() == b.dtype() && a.dtype() != DType::kF16);
  libraries_->gemm(ops::to_float(*libraries_, exposed(a)), ops::to_float(*libraries_, exposed(b)),
                   options, exposed(c));
}
}

bool EmulatedGpu::cholesky(const Tensor& a) { return libraries_->cholesky(exposed(a)); }

}  // namespace burnish::cuda
