#include "emulated_gpu.h"

#include <cstdlib>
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

class EmulatedCommunicator final : public Communicator {
 public:
  explicit EmulatedCommunicator(Bootstrap ranks) : ranks_(std::move(ranks)) {}

  void sum(const Tensor& x, int to) override {
    const std::vector<std::string> all = gather(x);
    if (to >= 0 && to != ranks_.own) return;
    const std::span sums(exposed(x).row<float>(0), all[0].size() / sizeof(float));
    std::fill(sums.begin(), sums.end(), 0.0F);
    std::vector<float> terms(sums.size());
    for (const std::string& bytes : all) {
      std::memcpy(terms.data(), bytes.data(), bytes.size());
      std::transform(terms.begin(), terms.end(), sums.begin(), sums.begin(), std::plus<>());
    }
  }

  void broadcast(const Tensor& x, int from) override {
    gather(x)[from].copy(exposed(x).row<char>(0), x.storage_bytes());
  }

 private:
  [[nodiscard]] std::vector<std::string> gather(const Tensor& x) const {
    return ranks_.gather({exposed(x).row<char>(0), exposed(x).bytes().size()});
  }

  Bootstrap ranks_;
};

}  // namespace

CommunicatorSetup EmulatedGpu::link(const Bootstrap& ranks) {
  if (std::getenv("EMULATED_GPU_APART") != nullptr) return {nullptr, "they are kept apart"};
  return {std::make_unique<EmulatedCommunicator>(ranks)};
}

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
          // The threads run in reverse, to expose any dependence on their order.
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
