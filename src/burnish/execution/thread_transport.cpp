#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>
#include <vector>

#include "execution/transport.h"

namespace burnish {
namespace {

// std::barrier yields before it sleeps. Beside another busy program, each yield loses a time slice.
class Barrier {
 public:
  explicit Barrier(int count) { pthread_barrier_init(&barrier_, nullptr, count); }
  Barrier(const Barrier&) = delete;
  Barrier& operator=(const Barrier&) = delete;
  ~Barrier() { pthread_barrier_destroy(&barrier_); }

  void arrive_and_wait() { pthread_barrier_wait(&barrier_); }

 private:
  pthread_barrier_t barrier_{};
};

// Each rank shows where its data is. Between two meetings, all may use that.
struct Table {
  explicit Table(int count) : meeting(count), shown(count) {}

  Barrier meeting;
  std::vector<void*> shown;
};

class ThreadTransport final : public Transport {
 public:
  ThreadTransport(Table& table, int own) : table_(table), own_(own) {}

  [[nodiscard]] int own() const override { return own_; }
  [[nodiscard]] int count() const override { return static_cast<int>(table_.shown.size()); }

  void gather(std::span<const std::byte> own, std::span<std::byte> all) override {
    std::byte* place = all.data() + own_ * own.size();
    std::copy(own.begin(), own.end(), place);
    show(place);
    for (int rank = 0; rank < count(); ++rank) {
      if (rank != own_)
        std::copy_n(of<std::byte>(rank), own.size(), all.data() + rank * own.size());
    }
    table_.meeting.arrive_and_wait();
  }

  void broadcast(std::span<std::byte> bytes, int from) override {
    show(bytes.data());
    if (from != own_) std::copy_n(of<std::byte>(from), bytes.size(), bytes.data());
    table_.meeting.arrive_and_wait();
  }

  // Each rank adds up a part, in the order of the ranks.
  void sum(std::span<float> values, int to) override {
    constexpr size_t kPiece = 1024;
    show(values.data());
    const size_t end = values.size() * (own_ + 1) / count();
    std::array<float, kPiece> sums;
    for (size_t first = values.size() * own_ / count(); first < end; first += kPiece) {
      const size_t size = std::min(kPiece, end - first);
      std::copy_n(of<float>(0) + first, size, sums.begin());
      for (int rank = 1; rank < count(); ++rank) {
        const float* terms = of<float>(rank) + first;
        std::transform(terms, terms + size, sums.begin(), sums.begin(), std::plus<>());
      }
      for (int rank = 0; rank < count(); ++rank) {
        if (to == kEveryone || to == rank) std::copy_n(sums.begin(), size, of<float>(rank) + first);
      }
    }
    table_.meeting.arrive_and_wait();
  }

 private:
  void show(void* data) {
    table_.shown[own_] = data;
    table_.meeting.arrive_and_wait();
  }
  template <typename T>
  [[nodiscard]] T* of(int rank) const {
    return static_cast<T*>(table_.shown[rank]);
  }

  Table& table_;
  int own_;
};

}  // namespace

void run_on_threads(int count, const std::function<void(Transport&)>& work) {
  Table table(count);
  const auto run = [&](int rank) {
    ThreadTransport transport(table, rank);
    work(transport);
  };
  std::vector<std::jthread> others;
  for (int rank = 1; rank < count; ++rank) others.emplace_back(run, rank);
  run(0);
}

}  // namespace burnish
