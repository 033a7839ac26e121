// NCCL does not come with the CUDA toolkit, so the few declarations that are needed are made here.

#include <array>

#include "backend/cuda/nvidia/libraries.h"
#include "backend/cuda/nvidia/library.h"

namespace burnish::cuda {
namespace {

struct Nccl {
  using Handle = void*;
  struct Id {
    std::array<char, 128> bytes;
  };
  static constexpr int kByte = 1;
  static constexpr int kFloat = 7;
  static constexpr int kSum = 0;
  // The parameters are source, destination, count, type, and then the operation, the root or both.
  template <typename... Choices>
  using Collective = int(const void*, void*, size_t, int, Choices..., Handle, cudaStream_t);

  Library library{"nccl", 2};
  int (*make_id)(Id*) = library.find<int(Id*)>("ncclGetUniqueId");
  int (*join)(Handle*, int, Id, int) = library.find<int(Handle*, int, Id, int)>("ncclCommInitRank");
  int (*leave)(Handle) = library.find<int(Handle)>("ncclCommAbort");
  Collective<int>* all_reduce = library.find<Collective<int>>("ncclAllReduce");
  Collective<int, int>* reduce = library.find<Collective<int, int>>("ncclReduce");
  Collective<int>* broadcast = library.find<Collective<int>>("ncclBroadcast");
};

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const Stream& stream, std::shared_ptr<void> owner, int own)
      : owner_(std::move(owner)), stream_(stream.get()), own_(own) {
    void* memory = nullptr;
    check(cudaMalloc(&memory, kPieceBytes));
    buffer_.reset(memory, cudaFree);
  }

  void join(Nccl::Id id, int count) {
    Nccl::Handle handle = nullptr;
    nccl_.library.check(nccl_.join(&handle, count, id, own_));
    // Unlike ncclCommDestroy, ncclCommAbort does not wait for a rank that has failed.
    handle_.reset(handle, nccl_.leave);
  }

  void sum(const Tensor& x, int to) override {
    exchange(x, true, to < 0 || to == own_, [&](void* data, size_t bytes) {
      const size_t count = bytes / sizeof(float);
      return to < 0 ? nccl_.all_reduce(data, data, count, Nccl::kFloat, Nccl::kSum, handle_.get(),
                                       stream_)
                    : nccl_.reduce(data, data, count, Nccl::kFloat, Nccl::kSum, to, handle_.get(),
                                   stream_);
    });
  }

  void broadcast(const Tensor& x, int from) override {
    exchange(x, from == own_, from != own_, [&](void* data, size_t bytes) {
      return nccl_.broadcast(data, data, bytes, Nccl::kByte, from, handle_.get(), stream_);
    });
  }

 private:
  static constexpr int64_t kPieceBytes = 64 << 20;

  // Other GPUs cannot access the memory pool that tensors come from, so data goes through a buffer.
  template <typename Collective>
  void exchange(const Tensor& x, bool sends, bool receives, Collective collective) {
    for (int64_t first = 0; first < x.storage_bytes(); first += kPieceBytes) {
      const int64_t bytes = std::min(kPieceBytes, x.storage_bytes() - first);
      std::byte* piece = x.storage().get() + first;
      if (sends)
        check(cudaMemcpyAsync(buffer_.get(), piece, bytes, cudaMemcpyDeviceToDevice, stream_));
      nccl_.library.check(collective(buffer_.get(), bytes));
      if (receives)
        check(cudaMemcpyAsync(piece, buffer_.get(), bytes, cudaMemcpyDeviceToDevice, stream_));
    }
  }

  const Nccl& nccl_ = load<Nccl>();
  std::shared_ptr<void> owner_;
  cudaStream_t stream_;
  int own_;
  std::shared_ptr<void> buffer_;
  std::shared_ptr<void> handle_;
};

}  // namespace

// ncclCommInitRank waits for every rank, so all ranks first confirm that they have NCCL.
CommunicatorSetup connect_by_nccl(const Bootstrap& ranks, const Stream& stream,
                                  std::shared_ptr<void> owner) {
  std::string missing;
  try {
    load<Nccl>();
  } catch (const Error&) {
    missing = "NCCL's libnccl.so.2 is not in LD_LIBRARY_PATH";
  }
  for (const std::string& obstacle : ranks.gather(missing)) {
    if (!obstacle.empty()) return {nullptr, obstacle};
  }
  auto communicator = std::make_unique<NcclCommunicator>(stream, std::move(owner), ranks.own);
  Nccl::Id id{};
  if (ranks.own == 0) load<Nccl>().library.check(load<Nccl>().make_id(&id));
  const std::vector<std::string> ids = ranks.gather({id.bytes.data(), id.bytes.size()});
  ids[0].copy(id.bytes.data(), id.bytes.size());
  communicator->join(id, static_cast<int>(ids.size()));
  return {std::move(communicator)};
}

}  // namespace burnish::cuda
