#include <pthread.h>

#include <algorithm>
#include <array>
#include <thread>
#include <vector>

#include "execution/transport.h"

namespace burnish {
namespace {

// Each rank publishes a pointer to its data here. All ranks may use the pointers between a
// collective's first barrier and its second.
struct SharedState {
  explicit SharedState(int count) : buffers(count) {
    pthread_barrier_init(&barrier, nullptr, count);
  }
  SharedState(const SharedState&) = delete;
  SharedState& operator=(const SharedState&) = delete;
  ~SharedState() { pthread_barrier_destroy(&barrier); }

  // std::barrier would yield before it sleeps. If another program keeps the cores busy, each yield
  // loses a time slice.
  pthread_barrier_t barrier{};
  std::vector<void*> buffers;
};

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(SharedState& shared, int own) : shared_(shared), own_(own) {}

  [[nodiscard]] int own() const override { return own_; }
  [[nodiscard]] int count() const override { return static_cast<int>(shared_.buffers.size()); }

  void gather(std::span<const std::byte> own, std::span<std::byte> all) override {
    std::byte* place = all.data() + own_ * own.size();
    std::copy(own.begin(), own.end(), place);
    publish(place);
    for (int rank = 0; rank < count(); ++rank) {
      if (rank != own_)
        std::copy_n(buffer_of<std::byte>(rank), own.size(), all.data() + rank * own.size());
    }
    pthread_barrier_wait(&shared_.barrier);
  }

  void broadcast(std::span<std::byte> bytes, int from) override {
    publish(bytes.data());
    if (from != own_) std::copy_n(buffer_of<std::byte>(from), bytes.size(), bytes.data());
    pthread_barrier_wait(&shared_.barrier);
  }

  // Each rank sums one part of the values, adding the terms in rank order.
  void sum(std::span<float> values, int to) override {
    constexpr size_t kPiece = 1024;
    publish(values.data());
    const size_t end = values.size() * (own_ + 1) / count();
    std::array<float, kPiece> sums;
    for (size_t first = values.size() * own_ / count(); first < end; first += kPiece) {
      const size_t size = std::min(kPiece, end - first);
      std::copy_n(buffer_of<float>(0) + first, size, sums.begin());
      for (int rank = 1; rank < count(); ++rank) {
        const float* terms = buffer_of<float>(rank) + first;
        std::transform(terms, terms + size, sums.begin(), sums.begin(), std::plus<>());
      }
      for (int rank = 0; rank < count(); ++rank) {
        if (to == kEveryone || to == rank)
          std::copy_n(sums.begin(), size, buffer_of<float>(rank) + first);
      }
    }
    pthread_barrier_wait(&shared_.barrier);
  }

 private:
  void publish(void* data) {
    shared_.buffers[own_] = data;
    pthread_barrier_wait(&shared_.barrier);
  }
  template <typename T>
  [[nodiscard]] T* buffer_of(int rank) const {
    return static_cast<T*>(shared_.buffers[rank]);
  }

  SharedState& shared_;
  int own_;
};

}  // namespace

void run_on_threads(int count, const std::function<void(Transport&)>& work) {
  SharedState shared(count);
  const auto run = [&](int rank) {
    ThreadTransport transport(shared, rank);
    work(transport);
  };
  std::vector<std::jthread> others;
  for (int rank = 1; rank < count; ++rank) others.emplace_back(run, rank);
  run(0);
}

}  // namespace burnish
