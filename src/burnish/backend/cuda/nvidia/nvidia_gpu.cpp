// The Gpu for real hardware. All kernels share one stream, so any thread may use any tensor.
// Uploads and downloads each have a stream, and events order them where a tensor changes streams.

#include <atomic>
#include <cstdlib>
#include <set>

#include "backend/cuda/gpu.h"
#include "backend/cuda/nvidia/launch.h"
#include "backend/cuda/nvidia/libraries.h"
#include "backend/cuda/nvidia/pinned_pool.h"
#include "base/text.h"

namespace burnish::cuda {
namespace {

std::shared_ptr<CUmemPoolHandle_st> open_pool(int card) {
  const cudaMemPoolProps properties{.allocType = cudaMemAllocationTypePinned,
                                    .location = {cudaMemLocationTypeDevice, card}};
  cudaMemPool_t handle = nullptr;
  check(cudaMemPoolCreate(&handle, &properties));
  std::shared_ptr<CUmemPoolHandle_st> pool(handle, cudaMemPoolDestroy);
  uint64_t kept_bytes = UINT64_MAX;  // Otherwise each sync returns idle memory to the driver.
  check(cudaMemPoolSetAttribute(handle, cudaMemPoolAttrReleaseThreshold, &kept_bytes));
  return pool;
}

class NvidiaGpu final : public Gpu {
 public:
  // `card` must be the current CUDA device.
  NvidiaGpu(int card, const cudaDeviceProp& properties)
      : card_(card),
        name_(properties.name),
        id_(properties.uuid.bytes, sizeof(properties.uuid.bytes)) {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total));
    capacity_ = static_cast<int64_t>(free);
  }
  ~NvidiaGpu() override {
    set_device();
    for (const Stream* stream : {&uploads_, &kernels_, &downloads_})
      cudaStreamSynchronize(stream->get());
  }

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] int64_t free_bytes() const override { return capacity_ - used_bytes_; }

  Tensor empty(DType dtype, const Shape& shape) override {
    return {dtype, shape, allocate(element_count(shape) * size_of(dtype), kernels_), this};
  }

  Tensor staging(DType dtype, const Shape& shape) override {
    return {dtype, shape, pin(element_count(shape) * size_of(dtype))};
  }

  // The driver has finished reading pageable memory when the call returns. Small pageable copies go
  // on the kernels' stream, which saves an event.
  Tensor upload(const Tensor& x) override {
    constexpr int64_t kLittle = 64 << 10;
    const std::byte* from = x.storage().get();
    if (x.storage_bytes() <= kLittle && !pinned_.holds(from)) {
      Tensor copy = x.over(allocate(x.storage_bytes(), kernels_), this);
      check(cudaMemcpyAsync(copy.storage().get(), from, x.storage_bytes(), cudaMemcpyHostToDevice,
                            kernels_.get()));
      return copy;
    }
    Tensor copy = x.over(allocate(x.storage_bytes(), uploads_), this);
    if (const std::optional<Event> spilled = pinned_.reserved_until(from))
      spilled->precede(uploads_);
    check(cudaMemcpyAsync(copy.storage().get(), from, x.storage_bytes(), cudaMemcpyHostToDevice,
                          uploads_.get()));
    const Event arrived(uploads_);
    arrived.precede(kernels_);
    pinned_.reserve(from, arrived);
    return copy;
  }

  Tensor download(const Tensor& x) override {
    Tensor copy = start_download(x);
    Event(downloads_).wait();
    return copy;
  }

  // `x` may be freed as soon as this returns, so a snapshot is downloaded, and freed after that
  // copy.
  Tensor spill(const Tensor& x) override {
    set_device();
    void* snapshot = nullptr;
    check_allocation(
        cudaMallocFromPoolAsync(&snapshot, x.storage_bytes(), pool_.get(), kernels_.get()),
        x.storage_bytes());
    const std::shared_ptr<std::byte> storage(
        static_cast<std::byte*>(snapshot),
        [this](void* memory) { cudaFreeAsync(memory, downloads_.get()); });
    check(cudaMemcpyAsync(snapshot, x.storage().get(), x.storage_bytes(), cudaMemcpyDeviceToDevice,
                          kernels_.get()));
    Tensor copy = start_download(x.over(storage, this));
    pinned_.reserve(copy.storage().get(), Event(downloads_));
    return copy;
  }

  void wait() override {
    set_device();
    Event(kernels_).wait();
  }

  CommunicatorSetup link(const Bootstrap& ranks) override {
    set_device();
    // NCCL treats ranks with different host IDs as separate machines, and lets them share a GPU.
    const char* host = std::getenv("NCCL_HOSTID");
    const std::vector<std::string> cards = ranks.gather(id_);
    const std::vector<std::string> hosted_cards = ranks.gather(id_ + (host != nullptr ? host : ""));
    capacity_ /= std::count(cards.begin(), cards.end(), id_);
    if (std::set(hosted_cards.begin(), hosted_cards.end()).size() < hosted_cards.size())
      return {nullptr, "some of them share a GPU"};
    return connect_by_nccl(ranks, kernels_, shared_from_this());
  }

  void launch(const Kernel& kernel, int blocks) override {
    set_device();
    check(launch_kernel(kernel, blocks, kernels_.get()));
  }

  void gemm(std::span<const Product> products, GemmOptions options) override {
    set_device();
    const int64_t count = std::ssize(products);
    if (count == 1) return blas_.gemm(products[0], options);
    const Tensor addresses(DType::kI64, {3, count});
    bool aligned = true;
    for (int64_t i = 0; i < count; ++i) {
      int64_t row = 0;
      for (const Tensor* x : {&products[i].a, &products[i].b, &products[i].c}) {
        const auto address = reinterpret_cast<intptr_t>(x->storage().get());
        addresses.row<int64_t>(row++)[i] = address;
        aligned = aligned && address % 16 == 0;
      }
    }
    if (aligned) return blas_.gemm_each(products[0], options, upload(addresses));
    for (const Product& product : products) blas_.gemm(product, options);
  }

  bool cholesky(const Tensor& a) override {
    const Tensor failure = empty(DType::kI32, {1});
    solver_.cholesky(a, empty(DType::kF32, {solver_.cholesky_workspace(a)}), failure);
    return *failure.host().row<int32_t>(0) == 0;
  }

 private:
  // The current CUDA device is set per thread, and any thread may call.
  void set_device() const { cudaSetDevice(card_); }

  void check_allocation(cudaError_t status, int64_t bytes) const {
    if (status != cudaErrorMemoryAllocation) return check(status);
    throw MachineError(
        "The GPU is out of memory: {} more was needed on top of the {} in use. Stop other programs "
        "on it, try a shorter --seq-len, or use --device cpu.",
        byte_size(bytes), byte_size(used_bytes_));
  }

  // Memory is allocated on `stream`, but always freed on the kernels' stream, which uses it last.
  std::shared_ptr<std::byte> allocate(int64_t bytes, const Stream& stream) {
    set_device();
    void* memory = nullptr;
    check_allocation(
        cudaMallocFromPoolAsync(&memory, std::max<int64_t>(bytes, 1), pool_.get(), stream.get()),
        bytes);
    used_bytes_ += bytes;
    return {static_cast<std::byte*>(memory),
            [this, bytes, alive = shared_from_this()](void* unused) {
              set_device();
              cudaFreeAsync(unused, kernels_.get());
              used_bytes_ -= bytes;
            }};
  }

  std::shared_ptr<std::byte> pin(int64_t bytes) {
    set_device();
    return {pinned_.take(bytes),
            [this, alive = shared_from_this()](std::byte* memory) { pinned_.give_back(memory); }};
  }

  Tensor start_download(const Tensor& x) {
    Tensor copy = x.over(pin(x.storage_bytes()), nullptr);
    Event(kernels_).precede(downloads_);
    check(cudaMemcpyAsync(copy.storage().get(), x.storage().get(), x.storage_bytes(),
                          cudaMemcpyDeviceToHost, downloads_.get()));
    return copy;
  }

  int card_;
  std::string name_;
  std::string id_;
  Stream uploads_;
  Stream kernels_;
  Stream downloads_;
  std::shared_ptr<CUmemPoolHandle_st> pool_ = open_pool(card_);
  PinnedPool pinned_;
  Blas blas_{kernels_};
  Solver solver_{kernels_};
  int64_t capacity_ = 0;
  std::atomic<int64_t> used_bytes_ = 0;
};

}  // namespace

std::shared_ptr<Gpu> open_gpu(int local_rank) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) {
    throw MachineError(
        "--device cuda needs NVIDIA's driver, and this machine has none. Install it, or use "
        "--device cpu.");
  }
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    throw MachineError(
        "--device cuda found no GPU to use: {}. The driver is for CUDA {}, and this build for CUDA "
        "{}. Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu.",
        cudaGetErrorString(status), driver / 1000, CUDART_VERSION / 1000);
  }
  const int card = local_rank % count;
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, card));
  if (properties.major < 8) {
    throw MachineError(
        "The {} has compute capability {}.{}, and --device cuda needs 8.0 or later. Use --device "
        "cpu.",
        properties.name, properties.major, properties.minor);
  }
  check(cudaSetDevice(card));
  return std::make_shared<NvidiaGpu>(card, properties);
}

}  // namespace burnish::cuda
